// Decides what follows from the loss of a worker: the cluster stops, or the worker's process is cleaned up, its restart
// is scheduled and the epoch ends. The state that this changes belongs to the parts that it is given.
#pragma once

#include <vector>

#include "base/status.h"
#include "coordinator/members/active_pipeline.h"
#include "coordinator/members/failures/process_manager.h"
#include "coordinator/members/lifecycle.h"
#include "coordinator/members/supervisor_options.h"

namespace caravan::coordinator {

enum class DropCause {
  kDisconnected,
  kReplaced,  // a new connection takes over the worker's id
  kHeartbeatTimeout,
  kStalled,
  kProtocolError,
  kCannotLoad,
  kLeft,  // the worker has asked to leave
};

class FailureHandler {
 public:
  FailureHandler(const SupervisorOptions& options, proto::Transport& transport, Lifecycle& lifecycle,
                 ActivePipeline& pipeline, ProcessManager& processes)
      : options_(options), transport_(transport), lifecycle_(lifecycle), pipeline_(pipeline), processes_(processes) {}

  // Ends the session of a connected worker.
  void Drop(WorkerRecord& worker, const Status& reason, DropCause cause);

  void OnExits(const std::vector<WorkerExit>& exits);

 private:
  bool IsFatal(const WorkerRecord& worker, DropCause cause) const;
  void RecordFailure(WorkerHealth& health, const WorkerSession& session, const Status& reason, DropCause cause) const;

  const SupervisorOptions& options_;
  proto::Transport& transport_;
  Lifecycle& lifecycle_;
  ActivePipeline& pipeline_;
  ProcessManager& processes_;
};

}  // namespace caravan::coordinator
