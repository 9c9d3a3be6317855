// The current plan's workers as one pipeline. It links them once they have loaded, accepts their results while the
// epoch lasts, and unlinks them when the epoch ends.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/deployment.h"
#include "coordinator/members/lifecycle.h"
#include "coordinator/members/plans/assignment.h"
#include "coordinator/members/supervisor_client.h"
#include "coordinator/members/supervisor_options.h"

namespace caravan::coordinator {

struct LinkFailure {
  Status reason;
  WorkerId suspect;
  bool repeated = false;  // linking has failed before, with the same processes and plan
};

class ActivePipeline {
 public:
  ActivePipeline(const config::ClusterConfig& config, const Deployment& deployment, const SupervisorOptions& options,
                 SupervisorClient& client, proto::Transport& transport, WorkerRegistry& registry, Lifecycle& lifecycle);

  // It is empty until the first plan is made.
  const Assignment& assignment() const { return assignment_; }

  // While the cluster is ready, steps go to the first stage and token masks to the worker that samples.
  const std::vector<proto::ConnectionId>& first_stage() const { return first_stage_; }
  proto::ConnectionId sampler() const { return sampler_; }

  // These look only at the current plan's workers. FirstIn returns null if none is in that state.
  const WorkerRecord* FirstIn(WorkerState state) const;
  bool AllIn(WorkerState state) const;

  // What the workers must still do before they can serve, such as "worker a-0 on node a is loading".
  std::string DescribeWait() const;

  // Sets or replaces the plan of a cluster that has not served yet.
  void Install(Assignment assignment);

  // Ends the epoch, and changes the plan of a cluster that has served.
  void SwitchTo(Assignment assignment);

  // Tells the workers to link to each other, if all have loaded and none is linked.
  void LinkIfLoaded();

  // Has the client serve, once OnLinkReport has returned true.
  void Resume();

  // Ends the epoch. The workers keep their weights and their KV caches. `reason` is success if this is planned.
  void Interrupt(const Status& reason, const schedule::Loss& loss = {});

  // Ends the epoch because a worker of the plan was dropped. `crashed` says that it died or hung, which a request may
  // have caused if that `session` was serving.
  void OnWorkerLost(const WorkerId& id, const WorkerSession& session, const Status& reason, bool crashed);

  // These fail if the worker has broken the protocol. OnLinkReport returns whether the last worker has now linked, and
  // OnStepReport whether a step of this epoch has succeeded.
  StatusOr<bool> OnLinkReport(WorkerRecord& worker, const proto::LinkReport& report);
  StatusOr<bool> OnStepReport(const WorkerRecord& worker, proto::StepReport report);
  Status OnLoopTokens(const WorkerRecord& worker, proto::LoopTokens tokens);

  // Lets time pass, and returns a link that has broken or timed out. The caller must then interrupt or stop.
  std::optional<LinkFailure> CheckLinks(std::chrono::milliseconds time);

  // Returns a number for Rendezvous that is higher than all before it.
  uint64_t NextRendezvous() { return ++rendezvous_count_; }

 private:
  // What the contents of the workers' KV caches depend on.
  struct CacheIdentity {
    std::vector<uint64_t> digests;   // by rank
    std::vector<uint64_t> load_ids;  // by rank
    uint64_t rounding = 0;
  };

  void ReportLostCaches();
  LinkFailure BrokenLink(const WorkerRecord& reporter, const proto::LinkReport& report) const;

  const config::ClusterConfig& config_;
  const Deployment& deployment_;
  const SupervisorOptions& options_;
  SupervisorClient& client_;
  proto::Transport& transport_;
  WorkerRegistry& registry_;
  Lifecycle& lifecycle_;

  Assignment assignment_;
  uint64_t rendezvous_count_ = 0;

  // These describe the latest linking.
  CacheIdentity caches_;
  std::vector<proto::ConnectionId> first_stage_;
  proto::ConnectionId sampler_ = proto::ConnectionId::kNone;
  std::chrono::milliseconds linking_time_{0};

  std::optional<LinkFailure> link_failure_;  // the epoch's first, until CheckLinks returns it
  std::chrono::milliseconds link_failure_age_{0};
  bool link_failed_before_ = false;
};

}  // namespace caravan::coordinator
