#include "coordinator/members/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "coordinator/schedule/cache/rounding.h"

namespace caravan {
namespace {

using std::chrono::milliseconds;

// For dismissed workers to hang up.
constexpr std::chrono::seconds kFarewell{2};

Status OutOfTurn() { return Invalid("it sent a message out of turn"); }

}  // namespace

Supervisor::Supervisor(Client& client, Transport& transport, Deployment deployment, ClusterConfig config, Plan plan,
                       const Options& options)
    : client_(client),
      transport_(transport),
      deployment_(std::move(deployment)),
      config_(std::move(config)),
      patience_(options.patience),
      crew_(options.crew),
      recovers_(options.recovers),
      roster_(config_.nodes, crew_ != nullptr),
      may_inherit_(crew_ != nullptr && std::ranges::count(config_.nodes, Launch::kExternal, &NodeConfig::launch) ==
                                           std::ssize(config_.nodes)),
      must_weigh_(crew_ != nullptr && options.weigh_links) {
  CARAVAN_CHECK(crew_ != nullptr || !plan.workers.empty());
  if (!plan.workers.empty()) Enforce(casting_.Given(std::move(plan)));
}

const Seat* Supervisor::FirstIn(MemberState state) const {
  for (const SeatId& id : lineup_.seats) {
    if (const Seat& seat = roster_.at(id); seat.holder.state == state) return &seat;
  }
  return nullptr;
}

bool Supervisor::AllIn(MemberState state) const {
  return std::ranges::all_of(lineup_.seats, [&](const SeatId& id) { return roster_.at(id).holder.state == state; });
}

Status Supervisor::Refusal() const {
  if (In(ClusterState::kStarting)) return Error(StatusCode::kUnavailable, "the cluster is starting: {}", Detail());
  return refusing_ ? Status(StatusCode::kUnavailable, trouble_.message()) : OkStatus();
}

std::string Supervisor::Detail() const {
  if (In(ClusterState::kReady) || In(ClusterState::kStopping)) return std::string(Message(trouble_));
  if (lineup_.seats.empty()) {
    if (const std::optional<std::string> node = UnheardNode()) return fmt::format("waiting for node {} to join", *node);
    return trouble_.ok() ? "waiting for workers to join"
                         : fmt::format("waiting for more workers: {}", Message(trouble_));
  }
  if (const Seat* seat = FirstIn(MemberState::kAbsent)) return fmt::format("waiting for {} to join", seat->Title());
  if (const Seat* seat = FirstIn(MemberState::kReleasing))
    return fmt::format("{} is releasing its layers", seat->Title());
  if (const Seat* seat = FirstIn(MemberState::kLoading)) {
    return fmt::format("{} is {}", seat->Title(), seat->holder.IsDownloading() ? "downloading" : "loading");
  }
  if (const std::optional<LinkSurvey::Pair> pair = survey_ ? survey_->current() : std::nullopt) {
    return fmt::format("the link between nodes {} and {} is being measured", lineup_.seats[pair->front()].node,
                       lineup_.seats[pair->back()].node);
  }
  return "the stages are linking";
}

bool Supervisor::HasStopped() const {
  const auto has_to_go = [&](const Seat& seat) {
    return seat.IsTaken() && (!seat.IsExternal() || farewell_ == Farewell::kDismissAll);
  };
  return In(ClusterState::kStopping) && (std::ranges::none_of(roster_.seats(), has_to_go) || waited_ > kFarewell);
}

void Supervisor::Handle(Transport::Event event) {
  std::visit([&](auto& what) { On(event.connection, std::move(what)); }, event.what);
}

void Supervisor::On(ConnectionId /*connection*/, Transport::Opened /*opened*/) {}

void Supervisor::On(ConnectionId connection, const Transport::Closed& closed) {
  std::erase_if(arrivals_, [&](const Arrival& arrival) { return arrival.connection == connection; });
  Seat* seat = roster_.Find(connection);
  if (seat == nullptr) return;
  const char* gone = seat->holder.hello.address.IsLoopback() ? "it has exited" : "it has exited or is cut off";
  Lose(*seat, seat->Blame(absl::IsUnavailable(closed.reason) ? gone : Message(closed.reason)), Cause::kExit);
  Advance();
}

void Supervisor::On(ConnectionId connection, PeerMessage message) {
  const bool is_routine = std::holds_alternative<StepReport>(message) || std::holds_alternative<LoopTokens>(message) ||
                          std::holds_alternative<Heartbeat>(message);
  if (Seat* seat = roster_.Find(connection)) {
    if (In(ClusterState::kStopping)) return;
    const Status status = std::visit([&](auto& content) { return Hear(*seat, std::move(content)); }, message);
    if (!status.ok()) Lose(*seat, seat->Blame(Message(status)), Cause::kBreach);
  } else if (auto* hello = std::get_if<Hello>(&message)) {
    Greet(connection, std::move(*hello));
  }
  if (!is_routine) Advance();
}

void Supervisor::Greet(ConnectionId connection, Hello hello) {
  if (std::ranges::count(arrivals_, connection, &Arrival::connection) > 0) return;
  const StatusOr<NodeConfig> node = CheckHello(hello, config_.nodes);
  if (In(ClusterState::kStopping)) {
    const bool stays = node.ok() && node->launch == Launch::kExternal && farewell_ == Farewell::kKeepExternal;
    if (!stays) transport_.Send(connection, Dismissal{});
  } else if (!node.ok()) {
    TurnAway(connection, hello, node.status());
    const bool is_awaited = std::ranges::count(config_.nodes, hello.node, &NodeConfig::name) > 0;
    if (is_awaited && In(ClusterState::kStarting) && absl::IsFailedPrecondition(node.status())) {
      Halt(Error(StatusCode::kUnavailable, "node {}: {}", hello.node, Message(node.status())));
    }
  } else if (std::optional<Relocation> relocation = RelocationFor(hello, *node)) {
    transport_.Send(connection, *std::move(relocation));
  } else {
    arrivals_.push_back({connection, std::move(hello)});
  }
}

// False while it has to wait.
bool Supervisor::TryToSeat(Arrival& arrival) {
  const StatusOr<Seat*> found = roster_.SeatFor(arrival.hello, arrival.waited, patience_);
  if (!found.ok()) {
    TurnAway(arrival.connection, arrival.hello, found.status());
    return true;
  }
  if (*found == nullptr) return false;
  Seat& seat = **found;
  if (crew_ != nullptr && !seat.IsExternal() && (seat.IsTaken() || seat.process != Seat::Process::kRunning)) {
    TurnAway(arrival.connection, arrival.hello, Invalid("`caravan up` starts the workers of node {}", seat.id.node));
    return true;
  }
  if (seat.IsTaken()) Lose(seat, seat.Blame("it has joined again"), Cause::kDisplaced);
  roster_.Take(seat, arrival.connection, std::move(arrival.hello));
  const bool is_news = !seat.needed && seat.wanted;
  Log(is_news ? LogLevel::kInfo : LogLevel::kDebug, "{} has joined", seat.Title());
  if (is_news || In(ClusterState::kStarting)) rescaler_.NoteArrival();
  return true;
}

void Supervisor::TurnAway(ConnectionId connection, const Hello& hello, const Status& reason) {
  Log(LogLevel::kWarning, "turned away process {} of node {:?}: {}", hello.pid, hello.node, Message(reason));
  transport_.Send(connection, Dismissal{reason});
}

Status Supervisor::Hear(Seat& /*seat*/, const PeerMessage& /*other*/) { return OutOfTurn(); }

Status Supervisor::Hear(Seat& seat, const Heartbeat& heartbeat) {
  seat.Hear(heartbeat);
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, const ProbeReport& report) {
  if (seat.holder.state != MemberState::kMeasuring) return OutOfTurn();
  RETURN_IF_ERROR(report.status);
  ASSIGN_OR_RETURN(const bool measured, survey_->Record(lineup_.PlaceOf(seat.id).value(), report.speed));
  if (measured) ContinueSurvey();
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, const FetchReport& report) {
  if (report.ticket == 0 || report.ticket != seat.holder.fetch_ticket) return OkStatus();
  seat.holder.fetch_ticket = 0;
  if (report.status.ok()) return OkStatus();
  const uint64_t digest = std::exchange(seat.holder.fetch_digest, 0);
  if (!In(Change::Step::kPreparing) || change_->other.DigestFor(seat.id) != digest) return OkStatus();
  const Status reason = Error(StatusCode::kUnavailable, "{}: {}", seat.Title(), Message(report.status));
  GoBack(reason);
  if (!lineup_.Has(seat.id)) Lose(seat, reason, Cause::kUnfit);
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, const LoadReport& report) {
  Holder& holder = seat.holder;
  if (report.ticket == 0 || report.ticket != holder.ticket) return OkStatus();
  holder.ticket = 0;
  if (holder.state == MemberState::kReleasing) {
    holder.state = MemberState::kIdle;
  } else if (report.status.ok()) {
    holder.state = MemberState::kLoaded;
    holder.tenure = report.tenure;
    seat.absent = {};
    seat.false_start = false;
  } else {
    const Status reason = seat.Blame(Message(report.status));
    const uint64_t digest = std::exchange(holder.digest, 0);
    holder.state = MemberState::kIdle;
    // A part that only the new plan has is that plan's failure, and the worker may still hold its part of the old.
    if (change_ && digest == NewLineup().DigestFor(seat.id) && digest != OldLineup().DigestFor(seat.id)) GoBack(reason);
    if (!lineup_.Has(seat.id) || lineup_.DigestFor(seat.id) == digest) Lose(seat, reason, Cause::kUnfit);
  }
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, const LinkReport& report) {
  if (seat.holder.state < MemberState::kLinking || report.epoch != client_.epoch()) return OkStatus();
  if (report.status.ok()) {
    if (seat.holder.state != MemberState::kLinking) return OutOfTurn();
    seat.holder.state = MemberState::kServing;
    if (AllIn(MemberState::kServing)) BecomeReady();
  } else if (!absl::IsUnavailable(report.status) && seat.holder.state == MemberState::kServing) {
    const Status failure = Error(StatusCode::kUnavailable, "{}: {}", seat.Title(), Message(report.status));
    const int stage = lineup_.plan.workers[lineup_.PlaceOf(seat.id).value()].stage;
    Interrupt(failure, {.fault = Fault{Fault::Kind::kFailedStep, stage, std::string(Message(failure))}});
  } else if (!broken_link_) {
    const auto peer = std::ranges::find_if(
        lineup_.seats, [&](const SeatId& id) { return roster_.at(id).holder.hello.address == report.peer; });
    broken_link_ = {seat.Blame(Message(report.status)), seat.id};
    if (peer == lineup_.seats.end()) return OkStatus();
    broken_link_ = {seat.Blame(fmt::format("it cannot reach {} at {}: {}", roster_.at(*peer).Title(),
                                           report.peer->ToString(), Message(report.status))),
                    *peer};
  }
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, StepReport report) {
  // Those of a past epoch may come from a worker that no longer samples.
  if (report.result.epoch != client_.epoch()) return OkStatus();
  if (seat.holder.connection != sampler_ || std::ssize(report.busy) != lineup_.plan.StageCount()) return OutOfTurn();
  for (size_t i = 0; i < lineup_.seats.size(); ++i) {
    roster_.at(lineup_.seats[i]).busy += report.busy[lineup_.plan.workers[i].stage];
  }
  const Status outcome = report.result.status;
  RETURN_IF_ERROR(client_.Take(std::move(report)));
  if (outcome.ok()) {
    NoteHealthy();
  } else if (!config_.cache_dir.empty()) {
    Interrupt(outcome);  // after a failed step, workers save nothing to disk for the rest of the epoch
  }
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, LoopTokens tokens) {
  if (tokens.epoch != client_.epoch()) return OkStatus();
  return seat.holder.connection == sampler_ ? client_.Take(std::move(tokens)) : OutOfTurn();
}

Status Supervisor::Hear(Seat& seat, TallyReport report) {
  return client_.Take(seat.holder.connection, std::move(report));
}

Status Supervisor::Hear(Seat& seat, Leave /*leave*/) {
  Log(LogLevel::kInfo, "{} asks to leave", seat.Title());
  seat.holder.leaving = true;
  rescaler_.NoteLeave();
  return OkStatus();
}

void Supervisor::Elapse(milliseconds time) {
  if (In(ClusterState::kStopping)) {
    waited_ += time;
    return;
  }
  roster_.Elapse(time);
  rescaler_.Elapse(time);
  for (Arrival& arrival : arrivals_) arrival.waited += time;

  // Any of these may halt the cluster, after which the crew is left alone.
  const auto runs = [&] { return !In(ClusterState::kStopping); };
  WatchSeats();
  if (runs() && crew_ != nullptr) Bury(CollectDeaths(roster_, *crew_, patience_));
  if (runs()) WatchLinks(time);
  if (runs()) SteerChange(time);
  if (runs()) Retire();
  if (runs()) WatchRecovery(time);
  Advance();
  if (runs() && crew_ != nullptr) Bury(StartMissing(roster_, *crew_));
}

void Supervisor::Advance() {
  for (Arrival& arrival : std::exchange(arrivals_, {})) {
    if (!In(ClusterState::kStopping) && !TryToSeat(arrival)) arrivals_.push_back(std::move(arrival));
  }
  if (In(ClusterState::kStopping) || (In(ClusterState::kStarting) && !SettleFirstPlan())) return;
  orders_.Pursue(lineup_, change_ && !In(Change::Step::kSwitching) ? &change_->other : nullptr);
  LinkIfLoaded();
}

void Supervisor::LinkIfLoaded() {
  if (!AllIn(MemberState::kLoaded)) return;
  TellLosses();
  ++meetings_;
  linking_ = {};
  first_stage_.clear();
  for (size_t place = 0; place < lineup_.seats.size(); ++place) {
    const PlannedWorker& planned = lineup_.plan.workers[place];
    Holder& holder = roster_.at(lineup_.seats[place]).holder;
    holder.state = MemberState::kLinking;
    if (planned.stage == 0) first_stage_.push_back(holder.connection);
    if (planned.spec.share.member == 0) sampler_ = holder.connection;
    transport_.Send(holder.connection, lineup_.LinkOrderFor(place, roster_, client_.epoch(), meetings_));
  }
}

// Only now is it known whose caches have survived: a worker that was cut off may be back with them.
void Supervisor::TellLosses() {
  std::vector<WorkerArithmetic> workers;
  std::vector<uint64_t> tenures;
  for (size_t place = 0; place < lineup_.seats.size(); ++place) {
    const Holder& holder = roster_.at(lineup_.seats[place]).holder;
    workers.push_back({lineup_.plan.workers[place].spec, holder.hello.processor});
    tenures.push_back(holder.tenure);
  }
  SchedulerLimits limits = deployment_.LimitsOf(config_, lineup_.plan);
  limits.rounding = RoundingOf(workers, deployment_.routed_layers);
  if (lineup_.digests != linked_digests_ || limits.rounding != linked_rounding_) {
    client_.Adopt(limits);
  } else {
    for (size_t place = 0; place < tenures.size(); ++place) {
      if (tenures[place] != linked_tenures_[place]) client_.Interrupt({.stage = lineup_.plan.workers[place].stage});
    }
  }
  linked_digests_ = lineup_.digests;
  linked_tenures_ = std::move(tenures);
  linked_rounding_ = limits.rounding;
}

void Supervisor::BecomeReady() {
  if (In(Change::Step::kSwitching)) {
    FinishChange();
  } else if (In(ClusterState::kRecovering)) {
    Log(LogLevel::kInfo, "the cluster has recovered");
  }
  if (In(ClusterState::kStarting) || refusing_) waited_ = {};
  for (const SeatId& id : lineup_.seats) roster_.at(id).shunned = {};
  client_.Resume();
  trouble_ = OkStatus();
  refusing_ = false;
  link_failures_ = 0;
  served_ = {};
  state_ = ClusterState::kReady;
}

// Linking proves nothing of a worker that dies at every step, so back-offs and the requests' wait last until this.
void Supervisor::NoteHealthy() {
  waited_ = {};
  for (const SeatId& id : lineup_.seats) roster_.at(id).strikes = 0;
}

// The survivors keep their weights and their caches.
void Supervisor::Interrupt(const Status& reason, const Loss& loss) {
  // A start that fails ends in one message.
  const bool is_quiet = reason.ok() || reason == trouble_ || In(ClusterState::kStarting) || !recovers_;
  if (!is_quiet) Log(LogLevel::kWarning, "{}", Message(reason));
  client_.Interrupt(loss);
  broken_link_.reset();
  for (Seat& seat : roster_.seats()) {
    if (seat.holder.state <= MemberState::kLoaded) continue;
    seat.holder.state = MemberState::kLoaded;
    transport_.Send(seat.holder.connection, Unlink{});
  }
  if (!refusing_ && !reason.ok()) trouble_ = reason;
  if (In(ClusterState::kReady)) state_ = ClusterState::kRecovering;
}

void Supervisor::Halt(const Status& reason, Farewell farewell) {
  if (In(ClusterState::kStopping)) return;
  state_ = ClusterState::kStopping;
  farewell_ = farewell;
  waited_ = {};
  client_.Interrupt({});
  Refuse(reason);
  AnswerAll(Refusal());
  for (Arrival& arrival : std::exchange(arrivals_, {})) Greet(arrival.connection, std::move(arrival.hello));
  for (Seat& seat : roster_.seats()) {
    if (!seat.IsTaken()) continue;
    const bool stays = seat.IsExternal() && farewell == Farewell::kKeepExternal && !seat.holder.leaving;
    transport_.Send(seat.holder.connection, stays ? PeerMessage(Unlink{}) : Dismissal{});
  }
}

void Supervisor::Refuse(const Status& reason) {
  trouble_ = reason;
  refusing_ = true;
  client_.FailAll(Refusal());
}

}  // namespace caravan
