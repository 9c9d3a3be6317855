#include "worker/session.h"

#include <utility>

#include "model/checkpoint.h"
#include "worker/group/link_probe.h"
#include "worker/link.h"

namespace caravan::worker {
namespace {

using Clock = std::chrono::steady_clock;

Status UnexpectedMessage() { return Error(StatusCode::kInternal, "the coordinator sent a message out of turn"); }

proto::ProbeReport Probe(GroupPort& port, const proto::Rendezvous& pair, const std::stop_token& stop) {
  const StatusOr<std::unique_ptr<Exchange>> exchange = port.Connect(pair, stop);
  if (!exchange.ok()) return {exchange.status()};
  const std::stop_callback abort(stop, [&] { (*exchange)->Abort(); });
  const StatusOr<LinkSpeed> speed = MeasureLink(**exchange);
  return {speed.status(), speed.value_or(LinkSpeed{})};
}

}  // namespace

Session::Session(std::shared_ptr<Membership> membership, StageManager& manager, proto::Hello hello)
    : membership_(std::move(membership)), transport_(*membership_->transport), manager_(manager) {
  hello.address = transport_.address();
  hello.group = membership_->port->address();
  hello.loaded_stage = manager.loaded_stage();
  membership_->Report(std::move(hello));
}

Session::~Session() {
  DropLinks();
  transport_.Close(membership_->coordinator);
}

std::optional<Session::End> Session::Poll() {
  SendHeartbeat();
  for (const Clock::time_point due = Clock::now() + proto::kHeartbeatPeriod; !end_ && Clock::now() < due;) {
    if (std::optional<proto::Transport::Event> event = transport_.Next(due)) {
      std::visit([&](auto& what) { On(event->connection, std::move(what)); }, event->what);
    }
  }
  return end_;
}

bool Session::AskToLeave() {
  if (has_orders_) membership_->Report(proto::Leave{});
  return has_orders_;
}

std::string_view Session::Health() const {
  if (links_) return "serving";
  return share_ && !manager_.runner()->outcome() ? "loading" : "joined";
}

// The reporter holds a weak pointer, because a load may outlast the session and must not keep its ports open.
StageManager::Reporter Session::reporter() const {
  return [weak = std::weak_ptr(membership_)](proto::PeerMessage message) {
    if (const std::shared_ptr<Membership> membership = weak.lock()) membership->Report(std::move(message));
  };
}

void Session::SendHeartbeat() {
  proto::Heartbeat heartbeat = manager_.Progress();
  if (share_ && share_->size() > 1) {
    const GroupPort& port = *membership_->port;
    heartbeat.group_bytes += port.sent_bytes() - probe_bytes_;
    heartbeat.memory_peers = port.memory_pipes();
    heartbeat.network_peers = port.network_pipes();
  }
  membership_->Report(heartbeat);
}

void Session::On(proto::ConnectionId connection, proto::Transport::Opened /*opened*/) {
  if (links_ && links_->peers.contains(connection) && --links_->unanswered == 0) BeginEpoch();
}

void Session::On(proto::ConnectionId connection, const proto::Transport::Closed& closed) {
  if (connection == membership_->coordinator) end_ = closed;
  if (links_ && links_->peers.contains(connection)) ReportLostLink(links_->peers.at(connection), closed.reason);
}

void Session::On(proto::ConnectionId connection, proto::PeerMessage message) {
  if (auto* input = std::get_if<proto::StageInput>(&message)) {
    const proto::Epoch epoch = input->step.epoch;
    if (links_) links_->inbox->Post(epoch, std::move(*input));
  } else if (auto* unique_id = std::get_if<proto::NcclUniqueId>(&message)) {
    unique_ids_->Post(std::move(*unique_id));
  } else if (connection != membership_->coordinator) {
    transport_.Close(connection);
  } else if (const Status status = std::visit([&](auto& order) { return Handle(std::move(order)); }, message);
             !status.ok()) {
    end_ = proto::Dismissal{status};
  }
}

Status Session::Handle(const proto::PeerMessage& /*other*/) { return UnexpectedMessage(); }

Status Session::Handle(proto::Relocation relocation) {
  end_ = std::move(relocation);
  return OkStatus();
}

Status Session::Handle(const proto::HeaderRequest& request) {
  if (has_orders_) return UnexpectedMessage();
  StatusOr<std::vector<FileHeader>> headers = model::ExportHeaders(request.model, request.names);
  proto::HeaderReport report{headers.status()};
  if (headers.ok()) report.headers = *std::move(headers);
  membership_->Report(std::move(report));
  return OkStatus();
}

Status Session::Handle(proto::ProbeOrder order) {
  if (share_) return UnexpectedMessage();
  prober_ = {};  // joins the last probe, since only one thread may be in GroupPort::Connect
  prober_ = std::jthread([this, pair = std::move(order.pair)](const std::stop_token& stop) {
    proto::ProbeReport report = Probe(*membership_->port, pair, stop);
    if (!stop.stop_requested()) membership_->Report(std::move(report));
  });
  return OkStatus();
}

Status Session::Handle(proto::FetchOrder fetch) {
  has_orders_ = true;
  manager_.Fetch(std::move(fetch.order), reporter());
  return OkStatus();
}

Status Session::Handle(proto::LoadOrder order) {
  has_orders_ = true;
  prober_ = {};
  DropLinks();
  probe_bytes_ = membership_->port->sent_bytes();
  share_ = order.spec.share;
  manager_.Load(std::move(order), reporter());
  return OkStatus();
}

Status Session::Handle(const proto::Release& release) {
  DropLinks();
  share_.reset();
  manager_.Unload(release, reporter());
  return OkStatus();
}

Status Session::Handle(proto::LinkOrder order) {
  if (!share_) return UnexpectedMessage();
  const bool fits = order.group
                        ? order.group->member == share_->member && std::ssize(order.group->members) == share_->size()
                        : share_->size() == 1;
  if (!fits) return UnexpectedMessage();
  DropLinks();
  SendHeartbeat();  // the coordinator must have this worker's memory use before it reports ready
  links_ = Links{.inbox = std::make_shared<Inbox>(order.epoch),
                 .group = std::move(order.group),
                 .nccl = order.nccl,
                 .unanswered = order.next.size() + order.watched.size()};
  for (const Address& member : order.next) links_->next.push_back(DialPeer(member));
  for (const Address& member : order.watched) DialPeer(member);
  if (links_->unanswered == 0) BeginEpoch();
  return OkStatus();
}

Status Session::Handle(proto::Unlink /*unlink*/) {
  DropLinks();
  return OkStatus();
}

Status Session::Handle(const proto::PackedMasks& masks) { return links_ ? links_->inbox->Post(masks) : OkStatus(); }

Status Session::Handle(const proto::LoopStop& stop) {
  if (links_) links_->inbox->Post(stop);
  return OkStatus();
}

Status Session::Handle(const proto::StatsRequest& request) {
  if (links_) links_->inbox->Post(request.epoch, request);
  return OkStatus();
}

Status Session::Handle(proto::Dismissal dismissal) {
  end_ = std::move(dismissal);
  return OkStatus();
}

proto::ConnectionId Session::DialPeer(const Address& peer) {
  const StatusOr<proto::ConnectionId> dialled = transport_.Dial(peer);
  if (dialled.ok()) {
    links_->peers[*dialled] = peer;
  } else {
    ReportLostLink(peer, dialled.status());
  }
  return dialled.value_or(proto::ConnectionId::kNone);
}

void Session::BeginEpoch() {
  EpochContext context{.membership = membership_,
                       .inbox = links_->inbox,
                       .group = links_->group,
                       .nccl = links_->nccl,
                       .unique_ids = unique_ids_};
  if (!links_->next.empty()) context.next = std::make_unique<StreamLink>(transport_, links_->next);
  manager_.runner()->BeginEpoch(std::move(context));
}

void Session::ReportLostLink(const Address& peer, const Status& reason) {
  membership_->Report(proto::LinkReport{links_->inbox->epoch(), {StatusCode::kUnavailable, reason.message()}, peer});
}

void Session::DropLinks() {
  if (!links_) return;
  links_->inbox->Close();
  for (const auto& [connection, address] : links_->peers) transport_.Close(connection);
  links_.reset();
}

}  // namespace caravan::worker
