// How a Supervisor finds out that a worker or a link is lost, and what it does then.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "coordinator/members/supervisor.h"

namespace caravan {
namespace {

using std::chrono::milliseconds;

// The likely cause of a broken link is an exit, which is about to be known and is the better message.
constexpr milliseconds kTimeForBetterNews{300};

// Workers that still cannot reach each other are kept apart for this long, if a plan allows.
constexpr int kMostLinkFailures = 2;
constexpr std::chrono::seconds kShunning{30};

constexpr int kNcclSlowdown = 4;  // of linking

// After more failures in a row, a load is no longer expected to end well.
constexpr int kMostTrustedStrikes = 3;

}  // namespace

void Supervisor::WatchSeats() {
  for (Seat& seat : roster_.seats()) {
    if (seat.holder.silent > patience_.silence) {
      Lose(seat, seat.Blame(fmt::format("it has been silent for {:g} s", InSeconds(patience_.silence))),
           Cause::kSilence);
    } else if (seat.holder.stalled > patience_.stall) {
      Lose(seat, seat.Blame(fmt::format("it has made no progress for {:g} s", InSeconds(patience_.stall))),
           Cause::kStall);
    }
  }
}

void Supervisor::WatchLinks(milliseconds time) {
  // A worker cannot link before it has finished a step of the epoch before.
  const auto works = [&](const SeatId& id) { return roster_.at(id).holder.heartbeat.working; };
  const Seat* late = FirstIn(MemberState::kLinking);
  if (late != nullptr && !broken_link_ && std::ranges::none_of(lineup_.seats, works)) {
    const milliseconds limit = patience_.link * (config_.gpu_link == GpuLink::kNccl ? kNcclSlowdown : 1);
    if ((linking_ += time) > limit) {
      broken_link_ = {late->Blame(fmt::format("they have not answered in {:g} s", InSeconds(limit))), late->id};
    }
  }
  if (!broken_link_ || (broken_link_->age += time) < kTimeForBetterNews) return;

  const BrokenLink broken = *broken_link_;
  const bool persists = ++link_failures_ >= kMostLinkFailures;
  if (In(ClusterState::kStarting) ? persists : !recovers_) {
    return Halt(Error(StatusCode::kUnavailable, "{}; check the nodes' `address` and `ports`, and their firewalls{}",
                      Message(broken.reason), config_.gpu_link == GpuLink::kNccl ? ", or try `gpu_link: grpc`" : ""));
  }
  Interrupt(broken.reason);
  if (!persists) return;
  if (In(Change::Step::kSwitching)) return GoBack(broken.reason);
  roster_.at(broken.suspect).shunned = kShunning;
}

void Supervisor::WatchRecovery(milliseconds time) {
  if (In(ClusterState::kReady)) {
    if ((served_ += time) > std::chrono::seconds(1) && client_.idle()) NoteHealthy();
    return;
  }
  // A download or a load takes as long as it takes, provided that it advances, that nobody is missing, and that it is
  // not one of a series that end badly. So does the wait for a pool to grow.
  const Seat* absent = FirstIn(MemberState::kAbsent);
  const std::optional<std::string> unheard = lineup_.seats.empty() ? UnheardNode() : std::nullopt;
  const bool loads =
      absent == nullptr && std::ranges::any_of(lineup_.seats, [&](const SeatId& id) {
        const Seat& seat = roster_.at(id);
        return (seat.holder.state == MemberState::kLoading || seat.holder.state == MemberState::kReleasing) &&
               seat.strikes <= kMostTrustedStrikes;
      });
  if (refusing_ || loads || In(Change::Step::kPreparing) || (lineup_.seats.empty() && !unheard)) return;
  const milliseconds limit = In(ClusterState::kStarting) ? patience_.join : patience_.rejoin;
  if ((waited_ += time) <= limit) return;

  const Status& cause = absent != nullptr ? absent->trouble : trouble_;
  std::string reason(Message(cause));
  const auto not_joined = [&](const std::string& who, const std::string& node) {
    return fmt::format("{}{} has not joined in {:g} s; start it with `caravan worker --join {} --node {}`",
                       cause.ok() ? "" : reason + "; ", who, InSeconds(limit), transport_.address().ToString(), node);
  };
  if (unheard) {
    reason = not_joined("node " + *unheard, *unheard);
  } else if (absent != nullptr && (absent->IsExternal() || crew_ == nullptr)) {
    reason = not_joined(absent->Title(), absent->id.node);
  } else if (cause.ok()) {
    reason = fmt::format("after {:g} s, {}; check that the nodes can reach each other", InSeconds(limit), Detail());
  }
  if (In(ClusterState::kStarting)) return Halt({StatusCode::kUnavailable, reason});
  Log(LogLevel::kError, "failing requests: {}", reason);
  Refuse({StatusCode::kUnavailable, reason});
}

void Supervisor::Bury(const std::vector<Death>& deaths) {
  for (const auto& [seat, how, noticed] : deaths) {
    if (In(ClusterState::kStopping)) return;
    if (IsFatal(*seat, Cause::kExit)) return Halt(how);
    if (seat->IsTaken()) {
      Lose(*seat, how, Cause::kExit);
      continue;
    }
    if (!noticed) {
      seat->Strike(OkStatus());
      seat->false_start = true;
    }
    if (std::exchange(seat->trouble, how) != how) Log(LogLevel::kWarning, "{}", Message(how));
  }
}

void Supervisor::Lose(Seat& seat, const Status& reason, Cause cause) {
  const bool is_launched = crew_ != nullptr && !seat.IsExternal();
  const bool has_last_words = is_launched && cause == Cause::kExit && seat.process == Seat::Process::kRunning;
  if (cause == Cause::kUnfit || cause == Cause::kBreach || cause == Cause::kStall) {
    if (seat.IsExternal()) transport_.Send(seat.holder.connection, Dismissal{reason});
  }
  // Halting dismisses it with the rest, so that if it still runs it has no failure of its own to tell.
  if (!has_last_words && IsFatal(seat, cause)) Halt(reason);
  const Holder lost = std::exchange(seat.holder, {});
  if (In(ClusterState::kStopping)) return;

  if (cause == Cause::kLeave) {
    transport_.Send(lost.connection, Dismissal{});
  } else if (is_launched || cause == Cause::kExit || cause == Cause::kDisplaced || cause == Cause::kSilence) {
    transport_.Close(lost.connection);
  }
  if (is_launched) has_last_words ? AwaitEnd(seat, Seat::Process::kEnding) : Kill(seat, *crew_);
  seat.Strike(reason, /*recur=*/cause == Cause::kUnfit);
  const bool dies_loading = lost.state == MemberState::kLoading && seat.strikes > kMostTrustedStrikes;
  seat.false_start = seat.false_start || cause == Cause::kUnfit || dies_loading;
  if (lost.leaving) seat.absent = patience_.rejoin;  // it is not waited for

  const std::optional<size_t> place = lineup_.PlaceOf(seat.id);
  if (!place) return Log(cause == Cause::kLeave ? LogLevel::kInfo : LogLevel::kWarning, "{}", Message(reason));
  Loss loss;
  const bool has_served = lost.tenure != 0 && std::ranges::count(linked_tenures_, lost.tenure) > 0;
  if (has_served && !lost.leaving && (cause == Cause::kExit || cause == Cause::kStall)) {
    loss.fault = Fault{Fault::Kind::kDeath, lineup_.plan.workers[*place].stage, std::string(Message(reason))};
  }
  link_failures_ = 0;
  Interrupt(reason, loss);
}

bool Supervisor::IsFatal(const Seat& seat, Cause cause) const {
  if (!lineup_.Has(seat.id)) return false;
  if (!recovers_ || survey_ || (crew_ == nullptr && !seat.IsExternal())) return true;
  if (!In(ClusterState::kStarting)) return false;
  // At the start, whoever runs an external worker may yet bring it back, and a pool may do without it.
  const bool may_return = cause == Cause::kExit || cause == Cause::kDisplaced || cause == Cause::kLeave;
  return !seat.IsExternal() || !(may_return || (seat.pooled && cause == Cause::kSilence));
}

}  // namespace caravan
