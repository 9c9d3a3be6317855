#include "coordinator/deployment.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "model/checkpoint.h"
#include "model/memory/scratch.h"
#include "model/remote/write_times.h"

namespace caravan::coordinator {

Deployment Deployment::Of(const model::Checkpoint& checkpoint, std::vector<FileHeader> headers) {
  const model::Model& model = checkpoint.model();
  std::set<int> routed_layers;
  for (int layer = 0; layer < model.LayerCount(); ++layer) {
    if (model.layers[layer].Routed() != nullptr) routed_layers.insert(layer);
  }
  return {.model = checkpoint.address(),
          .fingerprint = checkpoint.fingerprint(),
          .vocabulary = model.vocabulary,
          .recurrent = model::IsRecurrent(model),
          .routed_layers = std::move(routed_layers),
          .headers = model::WithWriteTimes(checkpoint, std::move(headers))};
}

proto::LoadOrder Deployment::OrderFor(const config::ClusterConfig& config, const plan::PlannedWorker& worker) const {
  const config::NodeConfig& node = plan::NodeOf(config, worker);
  proto::LoadOrder order{.name = worker.name,
                         .model = node.model.empty() ? model : node.model,
                         .fingerprint = fingerprint,
                         .spec = worker.spec,
                         .cpus = worker.cpus.empty() ? node.cpus : worker.cpus,
                         .index = worker.index};
  order.digest = proto::DigestOf(order);
  return order;
}

schedule::SchedulerLimits Deployment::LimitsOf(const config::ClusterConfig& config, const plan::Plan& plan) const {
  schedule::SchedulerLimits limits{.vocabulary = vocabulary,
                                   .context = plan.context,
                                   .pages = plan.pages,
                                   .slots = plan.max_sequences,
                                   .stages = plan.StageCount(),
                                   .step_tokens = plan.chunk_tokens,
                                   .recurrent = recurrent,
                                   .spare_slots = plan.snapshots,
                                   .prefix_cache = config.prefix_cache,
                                   .disk_cache = !config.cache_dir.empty(),
                                   .speculation = config.speculation,
                                   .gpu_loop = plan.workers.size() == 1 && plan.workers.front().spec.gpu_loop};
  if (config.max_token_gap) limits.max_token_gap = *config.max_token_gap;
  return limits;
}

}  // namespace caravan::coordinator
