#include "coordinator/supervisor.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/size.h"

namespace caravan {
namespace {

// For dismissed workers to hang up.
constexpr std::chrono::seconds kFarewell{2};

Status OutOfTurn() { return Invalid("it sent a message out of turn"); }

void WarnIfShort(const Seat& seat) {
  const PlannedWorker& planned = seat.planned();
  if (seat.hello().memory_bytes < planned.planned_bytes) {
    Log(LogLevel::kWarning, "{} is planned to hold {}, but its machine has {}; lower the node's `memory`", seat.Title(),
        FormatBytes(planned.planned_bytes), FormatBytes(seat.hello().memory_bytes));
  }
  if (seat.hello().cores < planned.spec.threads) {
    Log(LogLevel::kWarning, "{} runs {} threads on {} CPUs; lower the node's `threads`", seat.Title(),
        planned.spec.threads, seat.hello().cores);
  }
}

}  // namespace

Supervisor::Supervisor(Client& client, Transport& transport, const Deployment& deployment, Plan plan, Replanner replan,
                       const Patience& patience)
    : client_(client),
      transport_(transport),
      deployment_(deployment),
      replan_(std::move(replan)),
      patience_(patience),
      plan_(std::move(plan)),
      roster_(plan_) {
  if (replan_) survey_.emplace(plan_);
}

Status Supervisor::Refusal() const {
  if (In(ClusterState::kStarting)) return Error(StatusCode::kUnavailable, "the cluster is starting: {}", Detail());
  return refusing_ ? Status(StatusCode::kUnavailable, trouble_.message()) : OkStatus();
}

std::string Supervisor::Detail() const {
  if (In(ClusterState::kReady) || In(ClusterState::kStopping)) return std::string(Message(trouble_));
  if (const Seat* seat = roster_.FirstIn(Phase::kAbsent)) return fmt::format("waiting for {} to join", seat->Title());
  if (const Seat* seat = roster_.FirstIn(Phase::kLoading)) return fmt::format("{} is loading", seat->Title());
  if (const std::optional<LinkSurvey::Pair> pair = survey_ ? survey_->current() : std::nullopt) {
    return fmt::format("the link between nodes {} and {} is being measured", plan_.workers[pair->front()].node,
                       plan_.workers[pair->back()].node);
  }
  return "the stages are linking";
}

bool Supervisor::HasStopped() const {
  return In(ClusterState::kStopping) && (roster_.AllIn(Phase::kAbsent) || waited_ > kFarewell);
}

void Supervisor::Handle(Transport::Event event) {
  std::visit([&](auto& what) { On(event.connection, std::move(what)); }, event.what);
}

void Supervisor::On(ConnectionId /*connection*/, Transport::Opened /*opened*/) {}

void Supervisor::On(ConnectionId connection, const Transport::Closed& closed) {
  if (Seat* seat = roster_.Find(connection)) {
    Lose(*seat, seat->Blame(absl::IsUnavailable(closed.reason) ? "it has exited" : Message(closed.reason)));
  }
}

void Supervisor::On(ConnectionId connection, PeerMessage message) {
  if (Seat* seat = roster_.Find(connection)) {
    if (In(ClusterState::kStopping)) return;
    const Status status = std::visit([&](auto& content) { return Hear(*seat, std::move(content)); }, message);
    if (!status.ok()) Lose(*seat, seat->Blame(Message(status)));
  } else if (auto* hello = std::get_if<Hello>(&message)) {
    Admit(connection, std::move(*hello));
  }
}

void Supervisor::Admit(ConnectionId connection, Hello hello) {
  if (In(ClusterState::kStopping)) return transport_.Send(connection, Dismissal{});
  const StatusOr<Seat*> vacant = roster_.SeatFor(hello);
  if (!vacant.ok()) {
    Log(LogLevel::kWarning, "turned away process {}: {}", hello.pid, Message(vacant.status()));
    return transport_.Send(connection, Dismissal{vacant.status()});
  }
  Seat& seat = **vacant;
  seat.Take(connection, std::move(hello));
  Log(LogLevel::kDebug, "{} has joined", seat.Title());
  if (!survey_) return OrderLoad(seat);
  seat.Enter(Phase::kMeasuring);
  if (roster_.AllIn(Phase::kMeasuring)) ContinueSurvey();
}

Status Supervisor::Hear(Seat& /*seat*/, const PeerMessage& /*other*/) { return OutOfTurn(); }

Status Supervisor::Hear(Seat& seat, const Heartbeat& heartbeat) {
  seat.Hear(heartbeat);
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, const ProbeReport& report) {
  if (!roster_.AllIn(Phase::kMeasuring)) return OutOfTurn();
  RETURN_IF_ERROR(report.status);
  ASSIGN_OR_RETURN(const bool measured, survey_->Record(roster_.IndexOf(seat), report.speed));
  if (measured) ContinueSurvey();
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, const LoadReport& report) {
  if (seat.phase() != Phase::kLoading) return OutOfTurn();
  RETURN_IF_ERROR(report.status);
  seat.Enter(Phase::kLoaded);
  LinkIfLoaded();
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, const LinkReport& report) {
  if (report.epoch != client_.epoch()) return OkStatus();
  if (report.status.ok()) {
    if (seat.phase() != Phase::kLinking) return OutOfTurn();
    seat.Enter(Phase::kServing);
    if (roster_.AllIn(Phase::kServing)) BecomeReady();
  } else if (absl::IsUnavailable(report.status)) {
    // The likely cause is that another worker has exited, which is about to be known and is the better message.
    if (broken_link_.ok()) broken_link_ = seat.Blame(Message(report.status));
  } else {
    // Its step would only fail again in the next epoch.
    const Status failure = Error(StatusCode::kInternal, "{}: {}", seat.Title(), Message(report.status));
    Interrupt(failure);
    client_.FailAll(failure);
  }
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, StepReport report) {
  if (&seat != &roster_.Sampler() || std::ssize(report.busy) != plan_.StageCount()) return OutOfTurn();
  const Status outcome = report.result.epoch == client_.epoch() ? report.result.status : OkStatus();
  RETURN_IF_ERROR(client_.Take(std::move(report)));
  // After a failed step, workers save nothing to disk for the rest of the epoch.
  if (!outcome.ok() && !seat.planned().spec.disk_cache.folder.empty()) Interrupt(outcome);
  return OkStatus();
}

Status Supervisor::Hear(Seat& seat, TallyReport report) { return client_.Take(seat, std::move(report)); }

void Supervisor::ContinueSurvey() {
  waited_ = {};
  if (const std::optional<LinkSurvey::Pair> pair = survey_->current()) {
    const std::array ends{&roster_.seats()[pair->front()], &roster_.seats()[pair->back()]};
    Meeting meeting{++meetings_, 0, {{ends[0]->hello().group.network}, {ends[1]->hello().group.network}}};
    for (; meeting.member < 2; ++meeting.member)
      transport_.Send(ends[meeting.member]->connection(), ProbeOrder{meeting});
    return;
  }
  const LinkSpeed link = survey_->slowest();
  survey_.reset();
  StatusOr<Plan> plan = replan_(link);
  if (!plan.ok()) return Halt(plan.status());
  plan_ = *std::move(plan);
  Log(LogLevel::kInfo, "the slowest link takes {:.0f} µs and carries {}/s; {} workers form {}",
      link.latency_seconds * 1e6, FormatBytes(static_cast<int64_t>(link.bytes_per_second)), plan_.workers.size(),
      plan_.StageCount() == 1 ? "one stage" : fmt::format("{} stages", plan_.StageCount()));
  roster_.Adopt(plan_);
  client_.Adopt(plan_);
  for (Seat& seat : roster_.seats()) OrderLoad(seat);
}

void Supervisor::OrderLoad(Seat& seat) {
  WarnIfShort(seat);
  seat.Enter(Phase::kLoading);
  transport_.Send(seat.connection(), deployment_.OrderFor(plan_, roster_.IndexOf(seat)));
}

void Supervisor::LinkIfLoaded() {
  if (In(ClusterState::kStopping) || !roster_.AllIn(Phase::kLoaded)) return;
  ++meetings_;
  for (Seat& seat : roster_.seats()) {
    seat.Enter(Phase::kLinking);
    transport_.Send(seat.connection(), roster_.LinkOrderFor(seat, client_.epoch(), meetings_));
  }
}

void Supervisor::BecomeReady() {
  if (In(ClusterState::kRecovering)) Log(LogLevel::kInfo, "the cluster has recovered");
  client_.Resume();
  trouble_ = OkStatus();
  refusing_ = false;
  Enter(ClusterState::kReady);
}

void Supervisor::Elapse(std::chrono::milliseconds time) {
  if (In(ClusterState::kStopping)) {
    waited_ += time;
    return;
  }
  for (Seat& seat : roster_.seats()) {
    if (const Status overdue = seat.Elapse(time, patience_); !overdue.ok()) Lose(seat, overdue);
  }
  if (!broken_link_.ok()) Interrupt(std::exchange(broken_link_, OkStatus()));
  if (refusing_ || In(ClusterState::kReady)) return LinkIfLoaded();

  // A load takes as long as it takes, provided that it advances and that nobody is missing.
  const Seat* absent = roster_.FirstIn(Phase::kAbsent);
  if (absent != nullptr || roster_.FirstIn(Phase::kLoading) == nullptr) waited_ += time;
  const std::chrono::milliseconds limit = In(ClusterState::kStarting) ? patience_.join : patience_.rejoin;
  if (waited_ > limit) GiveUp(absent, limit);
  LinkIfLoaded();
}

void Supervisor::GiveUp(const Seat* absent, std::chrono::duration<double> waited) {
  std::string reason(Message(trouble_));
  if (absent != nullptr) {
    reason = fmt::format("{}{} has not joined in {:g} s; start it with `caravan worker --join {} --node {}`",
                         trouble_.ok() ? "" : reason + "; ", absent->Title(), waited.count(),
                         transport_.address().ToString(), absent->planned().node);
  } else if (trouble_.ok()) {
    reason = fmt::format("after {:g} s, {}; check that the workers can reach each other", waited.count(), Detail());
  }
  if (In(ClusterState::kStarting)) return Halt({StatusCode::kUnavailable, reason});
  Log(LogLevel::kError, "failing requests: {}", reason);
  Refuse({StatusCode::kUnavailable, reason});
}

void Supervisor::Lose(Seat& seat, const Status& reason) {
  if (deployment_.IsReplaceable(seat.planned())) {
    transport_.Close(seat.connection());
    Interrupt(reason);
  } else {
    Halt(reason);  // dismisses it with the rest, so that if it still runs it has no failure of its own to tell
  }
  seat.Vacate();
}

// The survivors keep their weights, and every sequence is computed again from its tokens once they are relinked.
void Supervisor::Interrupt(const Status& reason) {
  if (In(ClusterState::kStarting) || In(ClusterState::kStopping)) return Halt(reason);
  Log(LogLevel::kWarning, "{}", Message(reason));
  client_.Interrupt();
  broken_link_ = OkStatus();
  for (Seat& seat : roster_.seats()) {
    if (seat.phase() <= Phase::kLoaded) continue;
    seat.Enter(Phase::kLoaded);
    transport_.Send(seat.connection(), Unlink{});
  }
  trouble_ = reason;
  Enter(ClusterState::kRecovering);
}

void Supervisor::Halt(const Status& reason) {
  if (In(ClusterState::kStopping)) return;
  Enter(ClusterState::kStopping);
  client_.Interrupt();
  Refuse(reason);
  for (const Seat& seat : roster_.seats()) transport_.Send(seat.connection(), Dismissal{});
}

void Supervisor::Refuse(const Status& reason) {
  trouble_ = reason;
  refusing_ = true;
  client_.FailAll(Refusal());
}

void Supervisor::Enter(ClusterState state) {
  if (std::exchange(state_, state) != state) waited_ = {};
}

}  // namespace caravan
