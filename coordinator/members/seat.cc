#include "coordinator/members/seat.h"

#include <algorithm>
#include <array>
#include <utility>

#include "coordinator/plan/plan.h"

namespace caravan {

using std::chrono::milliseconds;

std::string Seat::Title() const { return fmt::format("worker {} on node {}", WorkerName(id.node, id.index), id.node); }

Status Seat::Blame(std::string_view what) const {
  constexpr std::array kDoing{
      "joining", "waiting for its layers",        "measuring the links",          "releasing its layers",
      "loading", "waiting for the other workers", "linking to the other workers", "serving"};
  const bool downloads = holder.state < MemberState::kLoaded && holder.IsDownloading();
  return Error(StatusCode::kUnavailable, "{}, while {}: {}", Title(),
               downloads ? "downloading" : kDoing.at(static_cast<size_t>(holder.state)), what);
}

void Seat::Hear(const Heartbeat& heartbeat) {
  const Heartbeat last = std::exchange(holder.heartbeat, heartbeat);
  holder.silent = {};
  if (!heartbeat.working || heartbeat.loaded_bytes != last.loaded_bytes || heartbeat.steps != last.steps) {
    holder.stalled = {};
  }
}

void Seat::Elapse(milliseconds time) {
  barred = std::max(barred - time, milliseconds(0));
  shunned = std::max(shunned - time, milliseconds(0));
  if (IsTaken()) {
    holder.silent += time;
    holder.stalled += time;
  } else {
    absent += time;
    awaited += time;
  }
}

void Seat::Strike(const Status& reason, bool recur) {
  // The restarts come after no time, twice, and then after 0.25 s, 0.5 s, 1 s and so on, up to 8 s.
  constexpr int kFreeStrikes = 2;
  constexpr int kMostDoublings = 5;
  trouble = reason;
  strikes = std::max(strikes + 1, recur ? kFreeStrikes + 3 : 0);
  if (strikes > kFreeStrikes) barred = milliseconds(250 << std::min(strikes - kFreeStrikes - 1, kMostDoublings));
}

}  // namespace caravan
