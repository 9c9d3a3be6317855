#include "coordinator/plan/draft.h"

#include <algorithm>

#include "base/size.h"
#include "model/model.h"

namespace caravan::plan {
namespace {

constexpr int kDraftSequences = 4;
constexpr int kDraftChunk = 256;
constexpr int kDraftCacheTokens = 32768;

// The draft model runs at the same time as the stages, so it gets only a small share of the cores.
int DraftThreads(int cores) { return std::clamp(cores / 4, 1, 8); }

}  // namespace

StatusOr<DraftPlan> PlanDraft(const model::Model& draft, const model::Model& target,
                              const config::ClusterConfig& config, const Machine& machine) {
  if (draft.vocabulary != target.vocabulary) {
    return Invalid("draft_model: {} has a vocabulary of {} tokens, and the model has {}; choose one with the same",
                   config.draft_model, draft.vocabulary, target.vocabulary);
  }
  const auto local_node = std::ranges::find_if(config.nodes, &config::NodeConfig::IsHere);
  const std::vector<int> cpus = local_node == config.nodes.end() ? std::vector<int>() : local_node->cpus;
  const int cores = cpus.empty() ? machine.usable_cores : std::min(machine.usable_cores, static_cast<int>(cpus.size()));
  const int context = std::min(draft.context, config.context.value_or(target.context));
  DraftPlan result{
      .config = {
          .model = config.draft_model,
          .precision = config.precision,
          .context = context,
          .cache_tokens = std::max(context, std::min(context, kDraftCacheTokens / kDraftSequences) * kDraftSequences),
          .chunk_tokens = kDraftChunk,
          .max_sequences = kDraftSequences,
          .speculation = false,
          .nodes = {{.name = "draft", .threads = DraftThreads(cores), .cpus = cpus, .device = DeviceKind::kCpu}}}};
  const NodeResources resources{.memory_bytes = machine.memory_bytes, .cores = cores};
  StatusOr<Plan> plan = MakePlan(draft, result.config, {&resources, 1});
  if (!plan.ok()) {
    return Error(plan.status().code(),
                 "draft_model: {} does not fit this machine's {} with a context of {}; choose a smaller one",
                 config.draft_model, FormatBytes(machine.memory_bytes), context);
  }
  result.plan = *std::move(plan);
  return result;
}

StatusOr<Plan> MakePlanBeside(const DraftPlan& draft, const model::Model& stored, config::ClusterConfig config,
                              std::span<const NodeResources> resources, const LinkSpeed& network, const Plan* current) {
  const auto node = std::ranges::find_if(config.nodes, &config::NodeConfig::IsHere);
  if (node != config.nodes.end()) {
    const int64_t bytes = node->memory_bytes.value_or(resources[node - config.nodes.begin()].memory_bytes);
    node->memory_bytes = std::max<int64_t>(0, bytes - draft.Bytes());
  }
  StatusOr<Plan> plan = current == nullptr ? MakePlan(stored, config, resources, network)
                                           : Replan(stored, config, resources, *current, network);
  if (absl::IsResourceExhausted(plan.status()) && node != config.nodes.end()) {
    return Error(StatusCode::kResourceExhausted, "{}. The draft_model takes another {} of node '{}'",
                 Message(plan.status()), FormatBytes(draft.Bytes()), node->name);
  }
  if (plan.ok()) plan->draft_bytes = draft.Bytes();
  return plan;
}

}  // namespace caravan::plan
