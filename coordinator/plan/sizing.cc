#include "coordinator/plan/sizing.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/arithmetic.h"
#include "base/ratio.h"
#include "model/memory/scratch.h"

namespace caravan::plan {
namespace {

// From the fastest to the one that needs the least memory. The longer chunks serve only a cluster of GPUs.
constexpr size_t kGpuBatchings = 3;
constexpr std::array<Batching, 7> kBatchings{
    {{4096, 64}, {2048, 64}, {1024, 64}, {512, 64}, {256, 16}, {128, 4}, kLeanestBatching}};

// The cache that we choose holds several whole contexts, or many short ones, where memory is to spare.
constexpr int64_t kCachedContexts = 4;
constexpr int64_t kAmpleCacheTokens = 65536;
constexpr int kAmpleSnapshots = 16;

constexpr int64_t kDefaultDiskCacheBytes = 50'000'000'000;

std::span<const Batching> BatchingsFor(const Layout& layout) {
  const bool all_gpus = std::ranges::all_of(layout, [](const SiteGroup& group) {
    return std::ranges::all_of(group.members, [](const Site& site) { return site.gpu.has_value(); });
  });
  return std::span(kBatchings).subspan(all_gpus ? 0 : kGpuBatchings);
}

int WantedContext(const ModelCosts& costs) {
  const int longest = costs.stored().context;
  return costs.config().context.value_or(std::min(longest, costs.config().cache_tokens.value_or(longest)));
}

// With a slot for each sequence. `context` counts only where the cluster file leaves it to us.
StageSpec SharedSpec(const ModelCosts& costs, Batching batching, int context) {
  const config::ClusterConfig& config = costs.config();
  const int chunk = config.chunk_tokens.value_or(std::max(batching.chunk_tokens, config.max_sequences.value_or(0)));
  return {
      .precision = config.precision,
      .kv_type = KvTypeOf(config),
      .pages = PagesFor(config.cache_tokens.value_or(config.context.value_or(std::min(WantedContext(costs), context)))),
      .slots = config.max_sequences.value_or(std::min(batching.max_sequences, chunk)),
      .step_tokens = chunk,
      .dense_type = config.dense_type,
      .disk_cache = {config.prefix_cache ? config.cache_dir : ""},
      .calibrate = config.calibrate};
}

// Raises the pages or the slots, towards `most`, into at most half of the memory that each node and GPU has left.
void Grow(const LayerSplitter& splitter, const LayerSplit& cut, int StageSpec::*count, int most, StageSpec& shared) {
  const std::vector<NodeMemory> before = splitter.MemoryByNode(shared, cut);
  const auto within_half = [](const NodeMemory& old, const NodeMemory& now) {
    return now.planned_bytes <= (old.planned_bytes + old.memory_bytes) / 2;
  };
  shared.*count = Largest(shared.*count, most, [&](int value) {
    StageSpec grown = shared;
    grown.*count = value;
    for (int stage = 0; stage < std::ssize(cut); ++stage) {
      for (StageSpec& spec : splitter.SpecsOf(shared, stage, cut[stage])) {
        const int64_t spare = splitter.GpuSpare(spec);
        spec.*count = value;
        if (splitter.GpuSpare(spec) < spare / 2) return false;
      }
    }
    return std::ranges::equal(before, splitter.MemoryByNode(grown, cut), within_half);
  });
}

// Each stage's drafts in flight need a snapshot for rollback, and the prefix cache needs some for the ends of turns.
int WantedSnapshots(const LayerSplitter& splitter) {
  const config::ClusterConfig& config = splitter.costs().config();
  if (!model::IsRecurrent(splitter.costs().stored())) return 0;
  return (config.speculation ? static_cast<int>(splitter.layout().size()) + 1 : 0) +
         (config.prefix_cache ? kAmpleSnapshots : 0);
}

// In proportion to their caches, so that a node's workers have room for the same prompts.
void ShareDisks(const config::ClusterConfig& config, Plan& plan) {
  const auto disk_bytes = static_cast<double>(config.cache_disk_bytes.value_or(kDefaultDiskCacheBytes));
  std::map<std::string, int64_t> cache_bytes;
  for (const PlannedWorker& worker : plan.workers) cache_bytes[worker.node] += worker.cache_bytes + 1;
  for (PlannedWorker& worker : plan.workers) {
    if (worker.spec.disk_cache.folder.empty()) continue;
    worker.spec.disk_cache.bytes =
        static_cast<int64_t>(disk_bytes * Ratio(worker.cache_bytes + 1, cache_bytes[worker.node]));
  }
}

std::vector<PlannedWorker> Workers(const LayerSplitter& splitter, const StageSpec& shared, const LayerSplit& cut) {
  std::vector<PlannedWorker> workers;
  for (int stage = 0; stage < std::ssize(cut); ++stage) {
    for (const StageSpec& spec : splitter.SpecsOf(shared, stage, cut[stage])) {
      const Site& site = splitter.layout()[stage].members[spec.share.member];
      const std::string& node = splitter.costs().config().nodes[site.node].name;
      const ShareCosts& own = splitter.costs().Of(spec.share);
      const ExpertRange experts{own.work.first_local_expert, own.work.first_local_expert + own.work.local_experts};
      workers.push_back({.name = WorkerName(node, site.index),
                         .node = node,
                         .index = site.index,
                         .stage = stage,
                         .spec = spec,
                         .experts = own.work.experts == 0 ? std::nullopt : std::optional(experts),
                         .weight_bytes = own.memory.LoadedBytes(spec),
                         .released_bytes = splitter.ReleasedBytes(spec),
                         .expert_cache_bytes = own.memory.ExpertCacheBytes(spec),
                         .disk_expert_bytes = own.memory.WeightBytes(spec.layers) - own.memory.LoadedBytes(spec),
                         .cache_bytes = model::CacheBytes(own.model, spec),
                         .planned_bytes = splitter.PlannedBytes(spec),
                         .token_bytes = own.memory.TokenBytes(spec.layers),
                         .gpu_bytes = site.gpu ? own.gpu.PlannedBytes(spec) : 0});
    }
  }
  return workers;
}

// `plan` has its context and batching.
void Complete(const LayerSplitter& splitter, const StageSpec& shared, const LayerSplit& cut, Plan& plan) {
  plan.pages = shared.pages;
  plan.snapshots = shared.slots - plan.max_sequences;
  plan.workers = Workers(splitter, shared, cut);
  ShareDisks(splitter.costs().config(), plan);
}

}  // namespace

int PagesFor(int64_t tokens) { return static_cast<int>(CeilDiv(tokens, kPageTokens)); }

StageSpec RichestSpec(const LayerSplitter& splitter) {
  return SharedSpec(splitter.costs(), BatchingsFor(splitter.layout()).front(), WantedContext(splitter.costs()));
}

StageSpec LeanestSpec(const LayerSplitter& splitter) {
  return SharedSpec(splitter.costs(), kLeanestBatching, kMinContext);
}

int MostPages(const LayerSplitter& splitter, StageSpec shared, int most) {
  return Largest(shared.pages, most, [&](int pages) {
    shared.pages = pages;
    return splitter.Fits(shared);
  });
}

std::optional<Plan> SizePlan(const LayerSplitter& splitter) {
  StageSpec shared = LeanestSpec(splitter);
  if (!splitter.Fits(shared)) return std::nullopt;
  for (const Batching batching : BatchingsFor(splitter.layout())) {
    const StageSpec ample = SharedSpec(splitter.costs(), batching, kAmpleContext);
    if (!splitter.Fits(ample)) continue;
    shared = ample;
    break;
  }

  const config::ClusterConfig& config = splitter.costs().config();
  const int wanted = WantedContext(splitter.costs());
  shared.pages = MostPages(splitter, shared, PagesFor(wanted));
  Plan plan{.context = static_cast<int>(std::min<int64_t>(wanted, int64_t{shared.pages} * kPageTokens)),
            .chunk_tokens = shared.step_tokens,
            .max_sequences = shared.slots};
  const LayerSplit cut = splitter.Fastest(shared);

  Grow(splitter, cut, &StageSpec::slots, plan.max_sequences + WantedSnapshots(splitter), shared);
  if (!config.cache_tokens) {
    int64_t useful = std::max<int64_t>(kCachedContexts * shared.pages, PagesFor(kAmpleCacheTokens));
    const int64_t contexts =
        config.prefix_cache ? std::max<int64_t>(plan.max_sequences, kCachedContexts) : plan.max_sequences;
    useful = std::min(useful, contexts * shared.pages);
    Grow(splitter, cut, &StageSpec::pages, static_cast<int>(useful), shared);
  }
  Complete(splitter, shared, cut, plan);
  return plan;
}

std::optional<Plan> ResizePlan(const LayerSplitter& splitter, const Plan& current) {
  std::optional<Plan> plan = SizePlan(splitter);
  if (!plan) return plan;
  const auto with_caches_of = [&](const Plan& other) {
    StageSpec shared = LeanestSpec(splitter);
    shared.pages = other.pages;
    shared.slots = other.max_sequences + other.snapshots;
    return shared;
  };
  // Resizing the KV cache empties it on every worker, so keep its size unless the gain is large.
  const bool keep = plan->pages < 2 * current.pages && splitter.Fits(with_caches_of(current));
  const StageSpec shared = with_caches_of(keep ? current : *plan);
  Complete(splitter, shared, splitter.LeastMoved(shared, current), *plan);
  return plan;
}

}  // namespace caravan::plan
