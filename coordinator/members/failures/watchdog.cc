#include "coordinator/members/failures/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/log.h"

namespace caravan::coordinator {
namespace {

using std::chrono::milliseconds;

// A cluster with no requests runs no step, so it counts as healthy once it has been ready for this long.
constexpr std::chrono::seconds kIdleUptimeForHealth{1};

}  // namespace

Watchdog::Watchdog(const config::ClusterConfig& config, const SupervisorOptions& options,
                   const SupervisorClient& client, const proto::Transport& transport, WorkerRegistry& registry,
                   Lifecycle& lifecycle, ActivePipeline& pipeline, const Startup& startup, Rescaler& rescaler,
                   FailureHandler& failures)
    : config_(config),
      options_(options),
      client_(client),
      transport_(transport),
      registry_(registry),
      lifecycle_(lifecycle),
      pipeline_(pipeline),
      startup_(startup),
      rescaler_(rescaler),
      failures_(failures) {}

void Watchdog::CheckWorkers() {
  const Timeouts& timeouts = options_.timeouts;
  for (WorkerRecord& worker : registry_.workers()) {
    if (worker.session().since_heartbeat() > timeouts.heartbeat) {
      const std::string what = fmt::format("it has been silent for {:g} s", InSeconds(timeouts.heartbeat));
      failures_.Drop(worker, worker.Failure(what), DropCause::kHeartbeatTimeout);
    } else if (worker.session().since_progress() > timeouts.stall) {
      const std::string what = fmt::format("it has made no progress for {:g} s", InSeconds(timeouts.stall));
      failures_.Drop(worker, worker.Failure(what), DropCause::kStalled);
    }
  }
}

void Watchdog::CheckLinks(milliseconds time) {
  const std::optional<LinkFailure> failure = pipeline_.CheckLinks(time);
  if (!failure) return;
  if (lifecycle_.starting() ? failure->repeated : !options_.recovers) {
    return lifecycle_.Stop(
        Error(StatusCode::kUnavailable, "{}; check the nodes' `address` and `ports`, and their firewalls{}",
              Message(failure->reason), config_.gpu_link == config::GpuLink::kNccl ? ", or try `gpu_link: grpc`" : ""));
  }
  pipeline_.Interrupt(failure->reason);
  if (!failure->repeated) return;
  if (rescaler_.switching()) return rescaler_.RollBack(failure->reason);
  registry_.at(failure->suspect).health().Quarantine();
}

void Watchdog::CheckRecovery(milliseconds time) {
  if (lifecycle_.ready()) {
    if ((uptime_ += time) > kIdleUptimeForHealth && client_.idle()) NoteHealthy();
    return;
  }
  if (std::exchange(startup_progress_, startup_.progress()) != startup_.progress()) waited_ = {};
  if (lifecycle_.rejecting() || IsWaitUnbounded()) return;
  const milliseconds limit = lifecycle_.starting() ? options_.timeouts.join : options_.timeouts.recovery;
  if ((waited_ += time) <= limit) return;

  const Status reason(StatusCode::kUnavailable, ExplainTimeout(limit));
  if (lifecycle_.starting()) return lifecycle_.Stop(reason);
  Log(LogLevel::kError, "failing requests: {}", Message(reason));
  lifecycle_.RejectRequests(reason);
}

void Watchdog::NoteLinked() {
  if (lifecycle_.starting() || lifecycle_.rejecting()) waited_ = {};
  uptime_ = {};
}

void Watchdog::NoteHealthy() {
  waited_ = {};
  for (const WorkerId& id : pipeline_.assignment().ids) registry_.at(id).health().NoteServing();
}

// A pool may take any time to grow. So may a download or a load, provided that no worker is absent and that the one
// that loads is not crash-looping. CheckWorkers notices a load that stops advancing.
bool Watchdog::IsWaitUnbounded() const {
  const Assignment& current = pipeline_.assignment();
  if (current.ids.empty()) return !startup_.UnreportedNode();
  const auto is_loading = [&](const WorkerId& id) {
    const WorkerRecord& worker = registry_.at(id);
    return worker.session().IsChangingLayers() && !worker.health().IsCrashLooping();
  };
  return rescaler_.preparing() ||
         (pipeline_.FirstIn(WorkerState::kAbsent) == nullptr && std::ranges::any_of(current.ids, is_loading));
}

std::string Watchdog::ExplainTimeout(milliseconds limit) const {
  const WorkerRecord* absent = pipeline_.FirstIn(WorkerState::kAbsent);
  const Status& cause = absent != nullptr ? absent->health().last_error() : lifecycle_.error();
  const auto not_joined = [&](const std::string& who, const std::string& node) {
    return fmt::format("{}{}{} has not joined in {:g} s; start it with `caravan worker --join {} --node {}`",
                       Message(cause), cause.ok() ? "" : "; ", who, InSeconds(limit), transport_.address().ToString(),
                       node);
  };
  if (pipeline_.assignment().ids.empty()) {
    const std::string node = startup_.UnreportedNode().value();
    return not_joined("node " + node, node);
  }
  if (absent != nullptr && (absent->IsExternal() || options_.launcher == nullptr)) {
    return not_joined(absent->Title(), absent->id().node);
  }
  if (!cause.ok()) return std::string(Message(cause));
  return fmt::format("after {:g} s, {}; check that the nodes can reach each other", InSeconds(limit),
                     lifecycle_.starting() ? startup_.DescribeWait() : pipeline_.DescribeWait());
}

}  // namespace caravan::coordinator
