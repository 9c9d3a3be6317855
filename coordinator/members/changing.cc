// How a Supervisor goes from one plan to the next, or back.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "coordinator/members/supervisor.h"

namespace caravan {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::seconds kTimeToSettle{60};

// A newcomer that fails this often is not waited for.
constexpr int kMostFalseStarts = 3;

// Such as "adding left-1 and removing right-0, right-1".
std::string Difference(const Lineup& from, const Lineup& to) {
  std::vector<std::string> parts;
  const auto add = [&](std::string_view verb, const Lineup& with, const Lineup& without) {
    std::vector<std::string> names;
    for (const SeatId& id : with.seats) {
      if (!without.Has(id)) names.push_back(WorkerName(id.node, id.index));
    }
    if (!names.empty()) parts.push_back(fmt::format("{} {}", verb, fmt::join(names, ", ")));
  };
  add("adding", to, from);
  add("removing", from, to);
  return fmt::format("{}", fmt::join(parts, " and "));
}

}  // namespace

void Supervisor::Scale(ScaleRequest request) {
  if (crew_ == nullptr || !recovers_)
    return client_.Answer(request.ticket, Invalid("this cluster's plan cannot be changed"));
  if (In(ClusterState::kStarting) || In(ClusterState::kStopping)) return client_.Answer(request.ticket, Refusal());
  requests_.push_back(std::move(request));
}

std::string Supervisor::DescribeChange() const { return change_ ? change_->title : ""; }

void Supervisor::SteerChange(milliseconds time) {
  if (crew_ == nullptr || !recovers_ || In(ClusterState::kStarting)) return;
  if (change_) ContinueChange(time);
  if (!change_ && !granted_) BeginChange();
}

void Supervisor::ContinueChange(milliseconds time) {
  const auto advances = [](const Seat& seat) {
    return seat.holder.IsDownloading() || seat.holder.state == MemberState::kLoading;
  };
  const bool has_progress = In(Change::Step::kPreparing) && std::ranges::any_of(roster_.seats(), advances);
  change_->waited = has_progress ? milliseconds(0) : change_->waited + time;

  if (In(Change::Step::kPreparing) && !change_->request && rescaler_.Candidates(lineup_) != change_->candidates) {
    Log(LogLevel::kInfo, "no longer {}, since workers have come or gone", change_->title);
    CallOff();
  } else if (const Status obstacle = Obstacle(); !obstacle.ok()) {
    GoBack(obstacle);
  } else if (In(Change::Step::kPreparing) && IsPrepared(roster_, lineup_, change_->other)) {
    if (!In(ClusterState::kReady)) return Switch();
    change_->step = Change::Step::kSettling;
    change_->waited = {};
    client_.Settle();
  } else if (In(Change::Step::kSettling)) {
    if (!In(ClusterState::kReady) || client_.settled() || change_->waited > kTimeToSettle) Switch();
  }
}

void Supervisor::BeginChange() {
  Change change;
  if (!requests_.empty()) {
    change.request = std::move(requests_.front());
    requests_.pop_front();
    StatusOr<Lineup> next = rescaler_.Grant(*change.request, lineup_);
    if (!next.ok()) {
      client_.Answer(change.request->ticket, next.status());
      return BeginChange();
    }
    if (next->seats == lineup_.seats) {
      rescaler_.Commit(*change.request, lineup_);
      granted_ = change.request->ticket;
      return;
    }
    change.other = *std::move(next);
  } else if (std::optional<Lineup> next = rescaler_.Propose(lineup_)) {
    change.other = *std::move(next);
  } else {
    return;
  }
  change.candidates = rescaler_.Candidates(lineup_);
  change.title = Difference(lineup_, change.other);
  Log(LogLevel::kInfo, "changing the plan: {}", change.title);
  change_ = std::move(change);
  MarkNeeded();
}

// Why the new plan is not going to serve, if so.
Status Supervisor::Obstacle() const {
  for (const SeatId& id : NewLineup().seats) {
    const Seat& seat = roster_.at(id);
    if (seat.IsTaken()) continue;
    const bool is_starting = !OldLineup().Has(id) && !seat.IsExternal();
    if (is_starting ? seat.strikes >= kMostFalseStarts || seat.absent > patience_.join : rescaler_.IsMissing(seat)) {
      return seat.trouble.ok() ? seat.Blame("it has not come") : seat.trouble;
    }
  }
  if (In(Change::Step::kPreparing) && change_->waited > patience_.stall) {
    return Error(StatusCode::kUnavailable, "the workers have not found their files in {:g} s",
                 InSeconds(patience_.stall));
  }
  return OkStatus();
}

void Supervisor::Switch() {
  Interrupt(OkStatus());
  change_->step = Change::Step::kSwitching;
  std::swap(lineup_, change_->other);
  link_failures_ = 0;
}

void Supervisor::FinishChange() {
  Log(LogLevel::kInfo, "the new plan serves, with {} worker(s) in {} stage(s)", lineup_.seats.size(),
      lineup_.plan.StageCount());
  if (change_->request) {
    rescaler_.Commit(*change_->request, lineup_);
    granted_ = change_->request->ticket;
  }
  rescaler_.NoteSuccess();
  change_.reset();
  MarkNeeded();
}

void Supervisor::GoBack(const Status& reason) {
  Log(LogLevel::kWarning, "keeping the old plan, in place of {}: {}", change_->title, Message(reason));
  if (In(Change::Step::kSwitching)) {
    Interrupt(OkStatus());
    std::swap(lineup_, change_->other);
    link_failures_ = 0;
  }
  rescaler_.NoteFailure(change_->other.team());
  if (change_->request) {
    client_.Answer(change_->request->ticket,
                   Error(StatusCode::kUnavailable, "{}; the old plan is kept", Message(reason)));
  }
  CallOff();
}

void Supervisor::CallOff() {
  if (In(Change::Step::kSettling) && In(ClusterState::kReady)) client_.Resume();
  change_.reset();
  MarkNeeded();
}

// Lets go of the workers that have asked to leave, and of the processes that are no longer wanted.
void Supervisor::Retire() {
  // If no plan can do without a worker, it goes when that interrupts nothing.
  const bool is_harmless =
      In(ClusterState::kStarting) || (!change_ && !granted_ && rescaler_.LeavesHaveSettled() && client_.idle());
  bool any_retiring = false;
  for (Seat& seat : roster_.seats()) {
    if (seat.holder.leaving && (!seat.needed || is_harmless)) {
      Lose(seat, Error(StatusCode::kUnavailable, "{} has left", seat.Title()), Cause::kLeave);
    }
    if (In(ClusterState::kStopping)) return;
    if (seat.IsExternal() || seat.wanted || seat.needed) continue;
    if (seat.IsTaken()) {
      transport_.Send(std::exchange(seat.holder, {}).connection, Dismissal{});
      AwaitEnd(seat, Seat::Process::kRetiring);
    } else if (seat.process == Seat::Process::kRunning) {
      Kill(seat, *crew_);
    }
    any_retiring = any_retiring || seat.process == Seat::Process::kRetiring;
  }
  if (granted_ && !any_retiring) client_.Answer(*std::exchange(granted_, std::nullopt), OkStatus());
}

void Supervisor::AnswerAll(const Status& outcome) {
  if (granted_) client_.Answer(*std::exchange(granted_, std::nullopt), OkStatus());
  if (change_ && change_->request) client_.Answer(change_->request->ticket, outcome);
  change_.reset();
  for (const ScaleRequest& request : std::exchange(requests_, {})) client_.Answer(request.ticket, outcome);
}

// Only while the cluster starts.
void Supervisor::Enforce(Lineup lineup) {
  if (FirstIn(MemberState::kLinking) != nullptr || FirstIn(MemberState::kServing) != nullptr) Interrupt(OkStatus());
  lineup_ = std::move(lineup);
  for (const SeatId& id : lineup_.seats) roster_.Ensure(id);
  MarkNeeded();
}

void Supervisor::MarkNeeded() {
  for (Seat& seat : roster_.seats()) seat.needed = lineup_.Has(seat.id) || (change_ && change_->other.Has(seat.id));
}

}  // namespace caravan
