#include "coordinator/plan/refusal.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/size.h"
#include "coordinator/plan/sizing.h"

namespace caravan::plan {
namespace {

constexpr int64_t kMegabyte = 1'000'000;

// Formats a size as a cluster file spells it, rounded down to two significant digits.
std::string FormatRoundedSize(int megabytes) {
  int unit = 1;
  while (megabytes / unit >= 100) unit *= 10;
  megabytes = megabytes / unit * unit;
  return unit >= 100 ? fmt::format("{:g}GB", megabytes / 1000.0) : fmt::format("{}MB", megabytes);
}

// Returns a size in megabytes that fits on every node and leaves room for context and batching, or 0 if there is none.
int SuggestedExpertCache(const LayerSplitter& splitter, const StageSpec& shared) {
  const auto fits = [&](int megabytes) { return splitter.WithExpertCache(megabytes * kMegabyte).Fits(shared); };
  std::map<int, int64_t> node_bytes;
  for (const SiteGroup& group : splitter.layout()) {
    for (const Site& site : group.members) node_bytes[site.node] += site.memory_bytes;
  }
  int64_t max_bytes = splitter.costs().Whole().memory.ExpertBytes({0, splitter.costs().stored().LayerCount()});
  for (const auto& [node, bytes] : node_bytes) max_bytes = std::min(max_bytes, bytes);
  return fits(1) ? Largest(1, static_cast<int>(max_bytes / kMegabyte), fits) * 3 / 4 : 0;
}

bool FitsInQ8(const LayerSplitter& splitter, const StageSpec& shared) {
  config::ClusterConfig config = splitter.costs().config();
  if (!config.dense_type.empty()) return false;
  config.dense_type = "Q8_0";
  ModelCosts costs(splitter.costs().stored(), config);
  return splitter.With(costs).Fits(shared);
}

// Lists the changes of settings that were tried and make the model fit, followed by those that always help.
std::vector<std::string> Remedies(const LayerSplitter& splitter, const StageSpec& shared,
                                  std::optional<int> group_size) {
  const config::ClusterConfig& config = splitter.costs().config();
  std::vector<std::string> remedies;
  StageSpec shorter_context = shared;
  shorter_context.pages = PagesFor(kMinContext);
  if (shorter_context.pages < shared.pages && splitter.Fits(shorter_context)) {
    remedies.push_back(fmt::format("set `{}: {}` or less", config.cache_tokens ? "cache_tokens" : "context",
                                   int64_t{MostPages(splitter, shorter_context, shared.pages)} * kPageTokens));
  }
  StageSpec with_fp8 = shared;
  with_fp8.kv_type = KvType::kFp8;
  if (splitter.Fits(with_fp8)) remedies.emplace_back("set `kv_type: fp8`");
  StageSpec smaller_batches = shared;
  smaller_batches.step_tokens = kLeanestBatching.chunk_tokens;
  smaller_batches.slots = kLeanestBatching.max_sequences;
  if (splitter.Fits(smaller_batches)) remedies.emplace_back("lower `chunk_tokens` and `max_sequences`");
  if (group_size) remedies.push_back(fmt::format("set `workers_per_stage: {}`", *group_size));
  if (FitsInQ8(splitter, shared)) remedies.emplace_back("set `dense_type: q8_0`");
  if (const int megabytes = SuggestedExpertCache(splitter, shared); megabytes > 0) {
    remedies.push_back(
        fmt::format("set `expert_cache: {}` to read experts from disk, slowly", FormatRoundedSize(megabytes)));
  }
  if (std::ranges::any_of(config.nodes, [](const config::NodeConfig& node) { return node.layers.has_value(); })) {
    remedies.emplace_back("change the nodes' `layers`");
  }
  remedies.emplace_back("add memory or nodes");
  return remedies;
}

}  // namespace

Status DoesNotFitError(const LayerSplitter& splitter, std::optional<int> fitting_group_size) {
  const StageSpec shared = LeanestSpec(splitter);
  const std::vector<NodeMemory> usages = splitter.MemoryByNode(shared, splitter.ClosestToFitting(shared));
  int64_t shortfall = 0;
  for (const NodeMemory& usage : usages) shortfall += usage.Shortfall();
  const NodeMemory& worst = *std::ranges::max_element(usages, {}, &NodeMemory::Shortfall);
  const std::string& node = splitter.costs().config().nodes[worst.node].name;
  const int64_t cache_tokens = int64_t{shared.pages} * kPageTokens;
  const std::string remedies = fmt::format("{}", fmt::join(Remedies(splitter, shared, fitting_group_size), ", or "));
  if (worst.gpu_shortfall_bytes > 0) {
    return Error(
        StatusCode::kResourceExhausted,
        "the model does not fit in GPU memory: with {} for a worker, node '{}' is {} short for the dense weights "
        "of layers {}-{} and a cache of {} tokens. To make it fit, {}, or use `device: cpu`",
        FormatBytes(worst.gpu_memory_bytes), node, FormatBytes(worst.gpu_shortfall_bytes), worst.layers.begin,
        worst.layers.end - 1, cache_tokens, remedies);
  }
  const int64_t weight_bytes = splitter.costs().Whole().memory.WeightBytes({0, splitter.costs().stored().LayerCount()});
  return Error(
      StatusCode::kResourceExhausted,
      "the model does not fit in memory: the cluster is {} short for {} of weights and a cache of {} tokens. "
      "At best, node '{}' needs {} for layers {}-{} and has {}. To make it fit, {}, or use a smaller checkpoint",
      FormatBytes(shortfall), FormatBytes(weight_bytes), cache_tokens, node, FormatBytes(worst.planned_bytes),
      worst.layers.begin, worst.layers.end - 1, FormatBytes(worst.memory_bytes), remedies);
}

Status CheckExpertCaches(const config::ClusterConfig& config, const Plan& plan) {
  int64_t min_bytes = 0;  // the cache that the neediest worker must have
  const PlannedWorker* neediest = nullptr;
  for (const PlannedWorker& worker : plan.workers) {
    if (worker.expert_cache_bytes <= std::max(min_bytes, worker.spec.expert_cache_bytes)) continue;
    min_bytes = worker.expert_cache_bytes;
    neediest = &worker;
  }
  if (neediest == nullptr) return OkStatus();
  const config::NodeConfig& node = NodeOf(config, *neediest);
  return Invalid(
      "node '{}': an `expert_cache` of {} leaves worker {} no room for one expert of each size; raise it to {}MB or "
      "more",
      node.name, FormatBytes(node.expert_cache_bytes.value_or(0)), neediest->name,
      CeilDiv(min_bytes * std::ranges::count(plan.workers, node.name, &PlannedWorker::node), kMegabyte));
}

}  // namespace caravan::plan
