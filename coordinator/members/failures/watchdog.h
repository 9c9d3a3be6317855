// Enforces the timeouts: on each worker's heartbeats and progress, on links, and on a start-up or recovery as a whole.
#pragma once

#include <chrono>
#include <string>

#include "coordinator/members/active_pipeline.h"
#include "coordinator/members/failures/failure_handler.h"
#include "coordinator/members/lifecycle.h"
#include "coordinator/members/plans/rescaler.h"
#include "coordinator/members/plans/startup.h"

namespace caravan::coordinator {

class Watchdog {
 public:
  Watchdog(const config::ClusterConfig& config, const SupervisorOptions& options, const SupervisorClient& client,
           const proto::Transport& transport, WorkerRegistry& registry, Lifecycle& lifecycle, ActivePipeline& pipeline,
           const Startup& startup, Rescaler& rescaler, FailureHandler& failures);

  // Drops the workers that are silent or stalled.
  void CheckWorkers();

  // Has the workers link again after a link has failed. If it fails again, this stops a start-up, rolls back a rescale,
  // or else quarantines the suspect worker.
  void CheckLinks(std::chrono::milliseconds time);

  // Stops a start-up that takes too long, and fails the requests if a recovery does.
  void CheckRecovery(std::chrono::milliseconds time);

  // The workers have linked, and the cluster is about to become ready.
  void NoteLinked();

  // The cluster has shown that it works. Linking alone does not show that, since a worker may die at every step, so
  // only this resets the restart back-offs and the time that requests have waited.
  void NoteHealthy();

 private:
  bool IsWaitUnbounded() const;
  std::string ExplainTimeout(std::chrono::milliseconds limit) const;

  const config::ClusterConfig& config_;
  const SupervisorOptions& options_;
  const SupervisorClient& client_;
  const proto::Transport& transport_;
  WorkerRegistry& registry_;
  Lifecycle& lifecycle_;
  ActivePipeline& pipeline_;
  const Startup& startup_;
  Rescaler& rescaler_;
  FailureHandler& failures_;

  std::chrono::milliseconds waited_{0};  // for the cluster to serve, since it was last healthy
  std::chrono::milliseconds uptime_{0};  // in this epoch
  int startup_progress_ = 0;             // as of the last check
};

}  // namespace caravan::coordinator
