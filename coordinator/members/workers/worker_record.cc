#include "coordinator/members/workers/worker_record.h"

#include <fmt/format.h>

#include <array>

#include "coordinator/plan/plan.h"

namespace caravan::coordinator {

void WorkerRecord::Connect(proto::ConnectionId connection, proto::Hello hello) {
  CARAVAN_CHECK(!IsConnected());
  instance_ = hello.instance;
  session_ = WorkerSession(connection, std::move(hello));
}

// A restart moves no weights between workers, so a plan waits longer for one that is likely to succeed. But it waits
// for only half of the recovery timeout, so that a plan without the worker is tried before requests fail.
bool WorkerRecord::IsMissing(const Timeouts& timeouts) const {
  const bool is_restart_doubtful = IsExternal() || health_.start_failed();
  const std::chrono::milliseconds downtime = health_.downtime();
  return !IsConnected() && (downtime > timeouts.recovery / 2 || (is_restart_doubtful && downtime > timeouts.replan));
}

std::string WorkerRecord::Title() const {
  return fmt::format("worker {} on node {}", plan::WorkerName(id_.node, id_.index), id_.node);
}

Status WorkerRecord::Failure(std::string_view what) const {
  constexpr std::array kActivities{
      "joining", "waiting for its layers",        "measuring the links",          "releasing its layers",
      "loading", "waiting for the other workers", "linking to the other workers", "serving"};
  const bool downloads = state() < WorkerState::kLoaded && session_.IsDownloading();
  return Error(StatusCode::kUnavailable, "{}, while {}: {}", Title(),
               downloads ? "downloading" : kActivities.at(static_cast<size_t>(state())), what);
}

void WorkerRecord::Elapse(std::chrono::milliseconds time) {
  health_.Elapse(time, IsConnected());
  if (IsConnected()) session_.Elapse(time);
}

}  // namespace caravan::coordinator
