// The memory and compute costs of each share of the model, computed once and cached for the planner.
#pragma once

#include <list>

#include "coordinator/config/cluster_config.h"
#include "coordinator/plan/cost/gpu_costs.h"
#include "coordinator/plan/cost/stage_costs.h"
#include "coordinator/plan/cost/work.h"
#include "model/model.h"

namespace caravan::plan {

// Returns the KV cache type, with `auto` resolved.
KvType KvTypeOf(const config::ClusterConfig& config);

struct ShareCosts {
  ShareCosts(const model::Model& stored, const GroupShare& of, const config::ClusterConfig& config);
  ShareCosts(const ShareCosts&) = delete;
  ShareCosts& operator=(const ShareCosts&) = delete;

  const GroupShare share;
  const model::Model model;  // as the worker holds it, after `dense_type`
  const StageCosts memory;
  const GpuCosts gpu;
  const ModelWork work;
};

// The constructor's arguments must outlive this object. The references that it returns last as long as it does.
class ModelCosts {
 public:
  ModelCosts(const model::Model& stored, const config::ClusterConfig& config) : stored_(stored), config_(config) {}

  const model::Model& stored() const { return stored_; }
  const config::ClusterConfig& config() const { return config_; }

  const ShareCosts& Of(const GroupShare& share);
  const ShareCosts& Whole() { return Of({}); }

 private:
  const model::Model& stored_;
  const config::ClusterConfig& config_;
  std::list<ShareCosts> known_;
};

}  // namespace caravan::plan
