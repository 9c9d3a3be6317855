// Admits or rejects the processes that dial the coordinator.
#pragma once

#include <chrono>
#include <vector>

#include "coordinator/members/failures/failure_handler.h"
#include "coordinator/members/failures/process_manager.h"
#include "coordinator/members/lifecycle.h"
#include "coordinator/members/plans/rescale_policy.h"

namespace caravan::coordinator {

class JoinHandler {
 public:
  JoinHandler(const config::ClusterConfig& config, const Timeouts& timeouts, proto::Transport& transport,
              WorkerRegistry& registry, Lifecycle& lifecycle, RescalePolicy& policy, const ProcessManager& processes,
              FailureHandler& failures);

  // Rejects a process that does not belong to the cluster, and queues any other for AdmitPending.
  void OnHello(proto::ConnectionId connection, proto::Hello hello);
  void OnClosed(proto::ConnectionId connection);
  void Elapse(std::chrono::milliseconds time);

  // Gives each queued process a worker id, or rejects it. A process stays queued while it is unknown whether the one
  // that has its id is still alive.
  void AdmitPending();

  // Empties the queue of a cluster that is stopping.
  void DismissPending();

 private:
  struct PendingJoin {
    proto::ConnectionId connection = proto::ConnectionId::kNone;
    proto::Hello hello;
    std::chrono::milliseconds waited{0};
  };

  // Returns false if the process must stay queued.
  bool Decide(PendingJoin& join);
  void Admit(WorkerRecord& worker, PendingJoin& join);

  const config::ClusterConfig& config_;
  const Timeouts& timeouts_;
  proto::Transport& transport_;
  WorkerRegistry& registry_;
  Lifecycle& lifecycle_;
  RescalePolicy& policy_;
  const ProcessManager& processes_;
  FailureHandler& failures_;

  std::vector<PendingJoin> pending_;
};

}  // namespace caravan::coordinator
