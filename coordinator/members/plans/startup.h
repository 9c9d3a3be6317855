// Chooses a cluster's first plan. That may mean waiting for external nodes and pools to join, taking over the plan that
// the workers have loaded for an earlier coordinator, or measuring the links between nodes.
#pragma once

#include <optional>
#include <string>

#include "base/status.h"
#include "coordinator/members/active_pipeline.h"
#include "coordinator/members/lifecycle.h"
#include "coordinator/members/plans/assigner.h"
#include "coordinator/members/plans/link_survey.h"
#include "coordinator/members/plans/rescale_policy.h"

namespace caravan::coordinator {

class Startup {
 public:
  Startup(const config::ClusterConfig& config, const SupervisorOptions& options, proto::Transport& transport,
          WorkerRegistry& registry, Lifecycle& lifecycle, ActivePipeline& pipeline, Assigner& assigner,
          const RescalePolicy& policy);

  // Does whatever can be done now, and returns whether the pipeline has a plan that the workers should load. It stops
  // the cluster if no plan is possible. Call it after each event for as long as the cluster is starting.
  bool ChoosePlan();

  // Fails if the measurement has failed or was not asked for.
  Status OnProbeReport(const WorkerRecord& worker, const proto::ProbeReport& report);

  // What the starting cluster waits for.
  std::string DescribeWait() const;

  // The first external node, other than a pool, that has not yet described its machine.
  std::optional<std::string> UnreportedNode() const;

  // Rises whenever a plan is made or a link is measured, each of which restarts the start-up's timeout.
  int progress() const { return progress_; }

 private:
  void PlanIfNodesJoined();
  bool TryToInherit();
  void BeginSurvey();
  void ContinueSurvey();
  void FinishSurvey();

  const config::ClusterConfig& config_;
  const SupervisorOptions& options_;
  proto::Transport& transport_;
  WorkerRegistry& registry_;
  Lifecycle& lifecycle_;
  ActivePipeline& pipeline_;
  Assigner& assigner_;
  const RescalePolicy& policy_;

  bool may_inherit_;
  bool must_measure_;
  std::optional<LinkSurvey> survey_;
  int progress_ = 0;

  // Planning is slow, so it is not tried twice in a row for the same workers.
  std::optional<WorkerSet> last_pooled_;
  WorkerSet last_loaded_;
};

}  // namespace caravan::coordinator
