#include "coordinator/plan/cost/share_costs.h"

#include <algorithm>

#include "model/memory/dense_type.h"
#include "model/share.h"

namespace caravan::plan {

KvType KvTypeOf(const config::ClusterConfig& config) {
  return config.kv_type.value_or(config.precision == Precision::kFloat ? KvType::kF32 : KvType::kF16);
}

ShareCosts::ShareCosts(const model::Model& stored, const GroupShare& of, const config::ClusterConfig& config)
    : share(of),
      model(model::WithDenseType(model::ShareOf(stored, share, config.dense_type), config.dense_type)),
      memory(model, share),
      gpu(model, config.precision),
      work(WorkOf(model, share, config.precision, KvTypeOf(config))) {}

const ShareCosts& ModelCosts::Of(const GroupShare& share) {
  const auto found = std::ranges::find(known_, share, &ShareCosts::share);
  return found != known_.end() ? *found : known_.emplace_back(stored_, share, config_);
}

}  // namespace caravan::plan
