#include "coordinator/deployment.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "coordinator/resources.h"
#include "model/checkpoint.h"

namespace caravan {

Deployment::Deployment(ClusterConfig config, const Checkpoint& checkpoint, std::vector<FileHeader> headers)
    : config_(std::move(config)),
      model_(absolute(checkpoint.files().front().path).string()),
      fingerprint_(checkpoint.fingerprint()),
      vocabulary_(checkpoint.model().vocabulary),
      recurrent_(
          std::ranges::any_of(checkpoint.model().layers,
                              [](const Layer& layer) { return std::holds_alternative<DeltaAttention>(layer.mixer); })),
      headers_(std::move(headers)) {}

LoadOrder Deployment::OrderFor(const Plan& plan, size_t worker) const {
  const PlannedWorker& planned = plan.workers[worker];
  const NodeConfig& node = NodeOf(config_, planned);
  const std::vector<int> cpus = AssignCpus(config_, plan, machine_)[worker];
  const bool has_place = !node.cpus.empty() || planned.spec.numa_node.has_value();
  return {.name = planned.name,
          .model = node.model.empty() ? model_ : node.model,
          .fingerprint = fingerprint_,
          .spec = planned.spec,
          .cpus = has_place && !cpus.empty() ? cpus : node.cpus,
          .headers = headers_};
}

SchedulerLimits Deployment::LimitsOf(const Plan& plan) const {
  SchedulerLimits limits{.vocabulary = vocabulary_,
                         .context = plan.context,
                         .pages = plan.pages,
                         .slots = plan.max_sequences,
                         .stages = plan.StageCount(),
                         .step_tokens = plan.chunk_tokens,
                         .recurrent = recurrent_,
                         .spare_slots = plan.snapshots,
                         .prefix_cache = config_.prefix_cache,
                         .disk_cache = !config_.cache_dir.empty(),
                         .speculation = config_.speculation};
  if (config_.max_token_gap) limits.max_token_gap = *config_.max_token_gap;
  return limits;
}

}  // namespace caravan
