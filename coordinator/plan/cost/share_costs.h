// Everything that the planner asks about a share of the model, worked out once for each share.
#pragma once

#include <list>

#include "coordinator/config/cluster_config.h"
#include "coordinator/plan/cost/gpu_costs.h"
#include "coordinator/plan/cost/stage_costs.h"
#include "coordinator/plan/cost/work.h"
#include "model/model.h"

namespace caravan::plan {

// The type of the cache, once `auto` is settled.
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

// Its arguments must outlive it. What it hands out lasts as long as it does.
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
