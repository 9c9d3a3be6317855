#include "worker/worker.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "base/address.h"
#include "base/log.h"
#include "base/machine.h"
#include "model/checkpoint.h"
#include "proto/transport.h"
#include "worker/group/group_port.h"
#include "worker/group/link_probe.h"
#include "worker/link.h"
#include "worker/stage_runner.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// A worker may be started before its coordinator.
constexpr std::chrono::seconds kJoinPatience{60};
constexpr std::chrono::milliseconds kJoinRetry{200};

struct Membership {
  std::unique_ptr<Transport> transport;
  std::unique_ptr<GroupPort> port;
  ConnectionId coordinator = ConnectionId::kNone;
};

StatusOr<Membership> TryToJoin(const Address& coordinator, const Secret& secret, Clock::time_point deadline) {
  Membership membership;
  ASSIGN_OR_RETURN(membership.transport, Transport::Listen({coordinator.host, 0}, secret));
  ASSIGN_OR_RETURN(membership.coordinator, membership.transport->Dial(coordinator));
  while (const std::optional<Transport::Event> event = membership.transport->Next(deadline)) {
    if (event->connection != membership.coordinator) continue;
    if (const auto* closed = std::get_if<Transport::Closed>(&event->what)) return closed->reason;
    ASSIGN_OR_RETURN(membership.port, GroupPort::Open(coordinator.host, secret));
    return membership;
  }
  return Error(StatusCode::kUnavailable, "no cluster answers there");
}

StatusOr<Membership> Join(const Address& coordinator, const std::filesystem::path& credentials) {
  const Clock::time_point deadline = Clock::now() + kJoinPatience;
  for (int attempt = 0;; ++attempt) {
    // Dialling with no real secret tells a coordinator that has yet to start from one that is someone else's.
    const Secret secret = Secret::Find(credentials, coordinator.port).value_or(Secret::Generate());
    StatusOr<Membership> membership = TryToJoin(coordinator, secret, deadline);
    if (absl::IsUnauthenticated(membership.status())) {
      ASSIGN_OR_RETURN(const Secret latest, Secret::Find(credentials, coordinator.port));
      if (!latest.Matches(secret.text())) continue;
      return Error(StatusCode::kUnauthenticated,
                   "the credentials in {} are another cluster's; pass this one's folder as --credentials",
                   credentials.string());
    }
    if (!absl::IsUnavailable(membership.status())) return membership;
    if (Clock::now() >= deadline) {
      return Error(StatusCode::kUnavailable, "{} after {} s; start the coordinator, and give --join its cluster_listen",
                   Message(membership.status()), kJoinPatience.count());
    }
    if (attempt == 0) Log(LogLevel::kInfo, "waiting for a coordinator at {}", coordinator.ToString());
    std::this_thread::sleep_for(kJoinRetry);
  }
}

ProbeReport Probe(GroupPort& port, const Meeting& pair, const std::stop_token& stop) {
  const StatusOr<std::unique_ptr<Exchange>> exchange = port.Attend(pair, stop);
  if (!exchange.ok()) return {exchange.status()};
  const std::stop_callback abort(stop, [&] { (*exchange)->Abort(); });
  const StatusOr<LinkSpeed> speed = MeasureLink(**exchange);
  return {speed.status(), speed.value_or(LinkSpeed{})};
}

// Serves the connections of a worker that has joined.
class Worker {
 public:
  Worker(Membership membership, bool pinned)
      : transport_(std::move(membership.transport)),
        port_(std::move(membership.port)),
        coordinator_(membership.coordinator),
        pinned_(pinned) {}

  Status Run(Hello hello) {
    hello.address = transport_->address();
    hello.group = port_->address();
    Report(std::move(hello));
    for (Clock::time_point heartbeat_due = Clock::now(); !outcome_;) {
      if (Clock::now() >= heartbeat_due) {
        SendHeartbeat();
        heartbeat_due = Clock::now() + kHeartbeatPeriod;
      }
      if (std::optional<Transport::Event> event = transport_->Next(heartbeat_due)) {
        std::visit([&](auto& what) { On(event->connection, std::move(what)); }, event->what);
      }
    }
    const Status failure = runner_ ? runner_->failure() : OkStatus();
    return failure.ok() ? *outcome_ : failure;
  }

 private:
  // What it has of an epoch.
  struct Links {
    std::shared_ptr<Inbox> inbox;
    std::optional<Meeting> group;
    std::vector<ConnectionId> next;
    size_t unanswered = 0;  // of `next`
  };

  // For any thread.
  void Report(PeerMessage message) { transport_->Send(coordinator_, std::move(message)); }

  void SendHeartbeat() {
    Heartbeat heartbeat = runner_ ? runner_->Progress() : Heartbeat{};
    heartbeat.resident_bytes = ResidentBytes(getpid());
    if (share_.size() > 1) {
      heartbeat.group_bytes = port_->sent_bytes() - probe_bytes_;
      heartbeat.memory_peers = port_->memory_pipes();
      heartbeat.network_peers = port_->network_pipes();
    }
    Report(heartbeat);
  }

  bool LeadsOn(ConnectionId connection) const { return links_ && std::ranges::count(links_->next, connection) > 0; }

  void On(ConnectionId connection, Transport::Opened /*opened*/) {
    if (LeadsOn(connection) && --links_->unanswered == 0) BeginShift();
  }

  void On(ConnectionId connection, const Transport::Closed& closed) {
    if (connection == coordinator_) outcome_ = At("lost the coordinator", closed.reason);
    if (LeadsOn(connection)) ReportLostLink(closed.reason);
  }

  void On(ConnectionId connection, PeerMessage message) {
    if (auto* transit = std::get_if<Transit>(&message)) {
      const Epoch epoch = transit->step.epoch;
      if (links_) links_->inbox->Post(epoch, std::move(*transit));
    } else if (connection != coordinator_) {
      transport_->Close(connection);
    } else if (const Status status = std::visit([&](auto& order) { return Obey(std::move(order)); }, message);
               !status.ok()) {
      outcome_ = status;
    }
  }

  // What the coordinator may say. A failure ends the worker.
  static Status OutOfTurn() { return Error(StatusCode::kInternal, "the coordinator sent a message out of turn"); }

  static Status Obey(const PeerMessage& /*other*/) { return OutOfTurn(); }

  Status Obey(const HeaderRequest& request) {
    if (runner_) return OutOfTurn();
    StatusOr<std::vector<FileHeader>> headers = ExportHeaders(request.model, request.names);
    HeaderReport report{headers.status()};
    if (headers.ok()) report.headers = *std::move(headers);
    Report(std::move(report));
    return OkStatus();
  }

  Status Obey(ProbeOrder order) {
    if (runner_) return OutOfTurn();
    prober_ = {};  // only one thread may attend the port
    prober_ = std::jthread(
        [this, pair = std::move(order.pair)](const std::stop_token& stop) { Report(Probe(*port_, pair, stop)); });
    return OkStatus();
  }

  Status Obey(LoadOrder order) {
    if (runner_) return OutOfTurn();
    prober_ = {};
    probe_bytes_ = port_->sent_bytes();
    share_ = order.spec.share;
    Log(LogLevel::kInfo, "joined as {}, with {}layers {}-{}", order.name, share_.size() > 1 ? "a share of " : "",
        order.spec.layers.begin, order.spec.layers.end - 1);
    if (pinned_) order.cpus.clear();
    runner_.emplace(std::move(order), *port_, [this](PeerMessage report) { Report(std::move(report)); });
    return OkStatus();
  }

  Status Obey(LinkOrder order) {
    const bool fits = order.group
                          ? order.group->member == share_.member && std::ssize(order.group->members) == share_.size()
                          : share_.size() == 1;
    if (!runner_ || !fits) return OutOfTurn();
    DropLinks();
    SendHeartbeat();  // so that a cluster that is ready knows what its loaded workers hold
    links_ = Links{std::make_shared<Inbox>(order.epoch), std::move(order.group), {}, order.next.size()};
    for (const Address& member : order.next) {
      if (const StatusOr<ConnectionId> dialled = transport_->Dial(member); dialled.ok()) {
        links_->next.push_back(*dialled);
      } else {
        ReportLostLink(dialled.status());
      }
    }
    if (order.next.empty()) BeginShift();
    return OkStatus();
  }

  Status Obey(Unlink /*unlink*/) {
    DropLinks();
    return OkStatus();
  }

  Status Obey(const PackedMasks& masks) { return links_ ? links_->inbox->Post(masks) : OkStatus(); }

  Status Obey(const TallyRequest& request) {
    if (links_) links_->inbox->Post(request.epoch, request);
    return OkStatus();
  }

  Status Obey(const Dismissal& dismissal) {
    outcome_ = dismissal.status;
    return OkStatus();
  }

  void BeginShift() {
    Shift shift{links_->inbox, links_->group};
    if (!links_->next.empty()) shift.next = std::make_unique<StreamLink>(*transport_, links_->next);
    runner_->Begin(std::move(shift));
  }

  void ReportLostLink(const Status& reason) {
    Report(LinkReport{links_->inbox->epoch(),
                      Error(StatusCode::kUnavailable, "its link to the next stage failed: {}", Message(reason))});
  }

  void DropLinks() {
    if (!links_) return;
    links_->inbox->Close();
    for (const ConnectionId connection : links_->next) transport_->Close(connection);
    links_.reset();
  }

  const std::unique_ptr<Transport> transport_;
  const std::unique_ptr<GroupPort> port_;
  const ConnectionId coordinator_;
  const bool pinned_;  // by its own options, which outrank the cluster file
  GroupShare share_;
  int64_t probe_bytes_ = 0;
  std::optional<Links> links_;
  std::optional<Status> outcome_;

  // Their threads use the transport and the port, so they end first.
  std::jthread prober_;
  std::optional<StageRunner> runner_;
};

}  // namespace

Status RunWorker(const WorkerOptions& options) {
  RETURN_IF_ERROR(RequireLoopback(options.join));
  if (!options.cpus.empty()) RETURN_IF_ERROR(PinThread(options.cpus));
  const Machine machine = ProbeMachine();
  StatusOr<Membership> membership = Join(options.join, options.credentials);
  RETURN_IF_ERROR(At(fmt::format("cannot join {}", options.join.ToString()), membership.status()));
  return Worker(*std::move(membership), !options.cpus.empty())
      .Run({.version = std::string(ClusterVersion()),
            .node = options.node,
            .index = options.index,
            .pid = getpid(),
            .memory_bytes = machine.memory_bytes,
            .cores = static_cast<int>(AllowedCpus().size())});
}

}  // namespace caravan
