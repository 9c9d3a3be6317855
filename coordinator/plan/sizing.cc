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
void Grow(const Cutter& cutter, const Cut& cut, int StageSpec::*count, int most, StageSpec& shared) {
  const std::vector<NodeHolding> before = cutter.Holdings(shared, cut);
  const auto within_half = [](const NodeHolding& old, const NodeHolding& now) {
    return now.planned_bytes <= (old.planned_bytes + old.memory_bytes) / 2;
  };
  shared.*count = Largest(shared.*count, most, [&](int value) {
    StageSpec grown = shared;
    grown.*count = value;
    for (int stage = 0; stage < std::ssize(cut); ++stage) {
      for (StageSpec& spec : cutter.SpecsOf(shared, stage, cut[stage])) {
        const int64_t spare = cutter.GpuSpare(spec);
        spec.*count = value;
        if (cutter.GpuSpare(spec) < spare / 2) return false;
      }
    }
    return std::ranges::equal(before, cutter.Holdings(grown, cut), within_half);
  });
}

// A window of drafts on each stage has a state to go back to, and the prefix cache keeps the ends of turns.
int WantedSnapshots(const Cutter& cutter) {
  const config::ClusterConfig& config = cutter.costs().config();
  if (!model::IsRecurrent(cutter.costs().stored())) return 0;
  return (config.speculation ? static_cast<int>(cutter.layout().size()) + 1 : 0) +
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

std::vector<PlannedWorker> Workers(const Cutter& cutter, const StageSpec& shared, const Cut& cut) {
  std::vector<PlannedWorker> workers;
  for (int stage = 0; stage < std::ssize(cut); ++stage) {
    for (const StageSpec& spec : cutter.SpecsOf(shared, stage, cut[stage])) {
      const Site& site = cutter.layout()[stage].members[spec.share.member];
      const std::string& node = cutter.costs().config().nodes[site.node].name;
      const ShareCosts& own = cutter.costs().Of(spec.share);
      const ExpertRange experts{own.work.first_local_expert, own.work.first_local_expert + own.work.local_experts};
      workers.push_back({.name = WorkerName(node, site.index),
                         .node = node,
                         .index = site.index,
                         .stage = stage,
                         .spec = spec,
                         .experts = own.work.experts == 0 ? std::nullopt : std::optional(experts),
                         .weight_bytes = own.memory.LoadedBytes(spec),
                         .released_bytes = cutter.ReleasedBytes(spec),
                         .expert_cache_bytes = own.memory.ExpertCacheBytes(spec),
                         .disk_expert_bytes = own.memory.WeightBytes(spec.layers) - own.memory.LoadedBytes(spec),
                         .cache_bytes = model::CacheBytes(own.model, spec),
                         .planned_bytes = cutter.PlannedBytes(spec),
                         .token_bytes = own.memory.TokenBytes(spec.layers),
                         .gpu_bytes = site.gpu ? own.gpu.PlannedBytes(spec) : 0});
    }
  }
  return workers;
}

// `plan` has its context and batching.
void Complete(const Cutter& cutter, const StageSpec& shared, const Cut& cut, Plan& plan) {
  plan.pages = shared.pages;
  plan.snapshots = shared.slots - plan.max_sequences;
  plan.workers = Workers(cutter, shared, cut);
  ShareDisks(cutter.costs().config(), plan);
}

}  // namespace

int PagesFor(int64_t tokens) { return static_cast<int>(CeilDiv(tokens, kPageTokens)); }

StageSpec RichestSpec(const Cutter& cutter) {
  return SharedSpec(cutter.costs(), BatchingsFor(cutter.layout()).front(), WantedContext(cutter.costs()));
}

StageSpec LeanestSpec(const Cutter& cutter) { return SharedSpec(cutter.costs(), kLeanestBatching, kMinContext); }

int MostPages(const Cutter& cutter, StageSpec shared, int most) {
  return Largest(shared.pages, most, [&](int pages) {
    shared.pages = pages;
    return cutter.Fits(shared);
  });
}

std::optional<Plan> SizePlan(const Cutter& cutter) {
  StageSpec shared = LeanestSpec(cutter);
  if (!cutter.Fits(shared)) return std::nullopt;
  for (const Batching batching : BatchingsFor(cutter.layout())) {
    const StageSpec ample = SharedSpec(cutter.costs(), batching, kAmpleContext);
    if (!cutter.Fits(ample)) continue;
    shared = ample;
    break;
  }

  const config::ClusterConfig& config = cutter.costs().config();
  const int wanted = WantedContext(cutter.costs());
  shared.pages = MostPages(cutter, shared, PagesFor(wanted));
  Plan plan{.context = static_cast<int>(std::min<int64_t>(wanted, int64_t{shared.pages} * kPageTokens)),
            .chunk_tokens = shared.step_tokens,
            .max_sequences = shared.slots};
  const Cut cut = cutter.Fastest(shared);

  Grow(cutter, cut, &StageSpec::slots, plan.max_sequences + WantedSnapshots(cutter), shared);
  if (!config.cache_tokens) {
    int64_t useful = std::max<int64_t>(kCachedContexts * shared.pages, PagesFor(kAmpleCacheTokens));
    const int64_t contexts =
        config.prefix_cache ? std::max<int64_t>(plan.max_sequences, kCachedContexts) : plan.max_sequences;
    useful = std::min(useful, contexts * shared.pages);
    Grow(cutter, cut, &StageSpec::pages, static_cast<int>(useful), shared);
  }
  Complete(cutter, shared, cut, plan);
  return plan;
}

std::optional<Plan> ResizePlan(const Cutter& cutter, const Plan& current) {
  std::optional<Plan> plan = SizePlan(cutter);
  if (!plan) return plan;
  const auto with_caches_of = [&](const Plan& other) {
    StageSpec shared = LeanestSpec(cutter);
    shared.pages = other.pages;
    shared.slots = other.max_sequences + other.snapshots;
    return shared;
  };
  // A cache of another size empties that of every worker, so it takes a good reason.
  const bool keep = plan->pages < 2 * current.pages && cutter.Fits(with_caches_of(current));
  const StageSpec shared = with_caches_of(keep ? current : *plan);
  Complete(cutter, shared, cutter.LeastMoved(shared, current), *plan);
  return plan;
}

}  // namespace caravan::plan
