#include "coordinator/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>
#include <variant>

#include "base/arithmetic.h"
#include "base/size.h"
#include "coordinator/gpu_costs.h"
#include "coordinator/partition.h"
#include "coordinator/stage_costs.h"
#include "model/dense_type.h"
#include "model/model.h"
#include "model/scratch.h"

namespace caravan {
namespace {

// Scratch grows with threads, so a machine that cannot be seen is taken to be a large one.
constexpr int kAssumedCores = 64;

// What a thread is taken to read in a second, to set a node's RAM against its GPU.
constexpr double kAssumedThreadRate = 8e9;

struct Batching {
  int chunk_tokens;
  int max_sequences;
};

// From the fastest to the one that needs the least memory. The longer chunks serve only a cluster of GPUs.
constexpr int kMostCpuChunk = 512;
constexpr std::array<Batching, 7> kBatchings{
    {{4096, 64}, {2048, 64}, {1024, 64}, {512, 64}, {256, 16}, {128, 4}, {64, 1}}};

// When the context is ours to choose, it is cut down to the first of these before batching is, and never below the
// second.
constexpr int kAmpleContext = 8192;
constexpr int kLeastContext = 512;

// The cache that we choose holds several whole contexts, or many short ones, where memory is to spare.
constexpr int64_t kCachedContexts = 4;
constexpr int64_t kAmpleCacheTokens = 65536;

// How many times as long an expert takes to read from a disk as from memory.
constexpr double kDiskSlowness = 30;

constexpr int64_t kMegabyte = 1'000'000;

int PagesFor(int64_t tokens) { return static_cast<int>(CeilDiv(tokens, kPageTokens)); }

// The largest value up to `most` for which `holds` is true, given that it is for `least` and that it stays false.
int Largest(int least, int most, const std::function<bool(int)>& holds) {
  if (most <= least || holds(most)) return std::max(least, most);
  while (most - least > 1) {
    const int middle = least + (most - least) / 2;
    (holds(middle) ? least : most) = middle;
  }
  return least;
}

// Rounded down to two digits, as a cluster file has it.
std::string RoundSize(int megabytes) {
  int unit = 1;
  while (megabytes / unit >= 100) unit *= 10;
  megabytes = megabytes / unit * unit;
  return unit >= 100 ? fmt::format("{:g}GB", megabytes / 1000.0) : fmt::format("{}MB", megabytes);
}

std::optional<ExpertRange> ExpertsOf(const Model& model) {
  for (const Layer& layer : model.layers) {
    if (const auto* routed = std::get_if<RoutedMlp>(&layer.feed_forward))
      return ExpertRange{0, routed->routing.experts};
  }
  return std::nullopt;
}

int WorkerCount(const ClusterConfig& config) {
  int count = 0;
  for (const NodeConfig& node : config.nodes) count += node.workers.value_or(1);
  return count;
}

// Checks that some cut gives every worker a layer and honours every node's `layers`.
Status CheckLayers(const ClusterConfig& config, int layer_count) {
  int fixed_end = 0;     // of the last node that has `layers`
  int free_workers = 0;  // of the nodes since, which have none
  const auto check_gap = [&](int next_begin, const std::string& next) -> Status {
    const int gap = next_begin - fixed_end;
    if (gap < 0) {
      return Invalid(
          "{} starts at layer {}, but layers up to {} belong to the nodes before it; list the nodes in "
          "the order of their layers, with no overlap",
          next, next_begin, fixed_end - 1);
    }
    if (gap > 0 && free_workers == 0) {
      return Invalid("no node holds layers {}-{}, before {}; add them to a node's `layers`", fixed_end, next_begin - 1,
                     next);
    }
    if (gap >= free_workers) return OkStatus();
    return Invalid("{} workers have only {} layers to share before {}, and each needs one; use fewer workers",
                   free_workers, gap, next);
  };
  for (const NodeConfig& node : config.nodes) {
    if (!node.layers) {
      free_workers += node.workers.value_or(1);
      continue;
    }
    const std::string place = fmt::format("node '{}'", node.name);
    if (node.layers->end > layer_count) {
      return Invalid("{}: `layers` ends at {}, but the model's layers are 0-{}", place, node.layers->end - 1,
                     layer_count - 1);
    }
    if (node.layers->size() < node.workers.value_or(1)) {
      return Invalid("{}: {} workers have only {} layers to share, and each needs one; use fewer workers", place,
                     node.workers.value_or(1), node.layers->size());
    }
    RETURN_IF_ERROR(check_gap(node.layers->begin, place));
    fixed_end = node.layers->end;
    free_workers = 0;
  }
  return check_gap(layer_count, "the end of the model");
}

// A search over cuts on two levels: the layers among the nodes, since memory is a node's, and then a node's layers
// among its workers. `shared` stands for the part of a StageSpec that is the same on every stage.
class Planner {
 public:
  Planner(const Model& model, const ClusterConfig& config, std::span<const NodeResources> resources)
      : model_(model),
        config_(config),
        resources_(resources),
        costs_(model, WorkerCount(config)),
        gpu_costs_(model, config.precision) {
    const bool by_bandwidth = std::ranges::all_of(config.nodes, [](auto& n) { return n.bytes_per_second.has_value(); });
    const bool by_cores = std::ranges::all_of(resources, [](const NodeResources& r) { return r.cores > 0; });
    for (size_t i = 0; i < resources.size(); ++i) {
      const NodeConfig& node = config.nodes[i];
      const int cores = resources[i].cores > 0 ? resources[i].cores : kAssumedCores;
      const int threads = node.threads.value_or(std::max(1, cores / node.workers.value_or(1)));
      double speed = by_cores ? threads : 1;
      if (by_bandwidth) speed = static_cast<double>(node.bytes_per_second.value_or(0)) / node.workers.value_or(1);
      nodes_.push_back({node, node.memory_bytes.value_or(resources[i].memory_bytes), threads, speed, resources[i].gpus,
                        node.expert_cache_bytes.value_or(0)});
    }
  }

  StatusOr<Plan> Run() {
    const int wanted =
        config_.context.value_or(std::min(model_.context, config_.cache_tokens.value_or(model_.context)));
    const auto spec_for = [&](Batching batching, int context) {
      return SharedSpec(batching, config_.cache_tokens.value_or(config_.context.value_or(std::min(wanted, context))));
    };
    const bool all_gpus = std::ranges::none_of(nodes_, [](const Node& node) { return node.gpus.empty(); });
    const auto batching = std::ranges::find_if(kBatchings, [&](Batching b) {
      return (all_gpus || b.chunk_tokens <= kMostCpuChunk) && Fits(spec_for(b, kAmpleContext));
    });
    StageSpec shared =
        batching == kBatchings.end() ? spec_for(kBatchings.back(), kLeastContext) : spec_for(*batching, kAmpleContext);
    if (batching == kBatchings.end() && !Fits(shared)) return Refuse(shared);

    shared.pages = MostPages(shared, PagesFor(wanted));
    const int context = static_cast<int>(std::min<int64_t>(wanted, int64_t{shared.pages} * kPageTokens));
    const std::vector<LayerRange> cut = FastestCut(shared);
    if (!config_.cache_tokens) shared.pages = PagesWithSpare(shared, cut);
    Plan plan = Assemble(shared, cut, context);
    RETURN_IF_ERROR(CheckExpertCaches(plan));
    return plan;
  }

 private:
  struct Node {
    const NodeConfig& config;
    int64_t memory_bytes;
    int threads;   // of each worker
    double speed;  // of each worker; only the ratios between nodes matter
    std::span<const GpuResources> gpus;
    int64_t expert_cache_bytes;  // 0 for none

    bool MayTake(LayerRange layers) const {
      return layers.size() >= config.workers.value_or(1) && config.layers.value_or(layers) == layers;
    }
  };

  StageSpec SharedSpec(Batching batching, int cache_tokens) const {
    const int chunk = config_.chunk_tokens.value_or(std::max(batching.chunk_tokens, config_.max_sequences.value_or(0)));
    return {.precision = config_.precision,
            .kv_type = config_.kv_type.value_or(config_.precision == Precision::kFloat ? KvType::kF32 : KvType::kF16),
            .pages = PagesFor(cache_tokens),
            .slots = config_.max_sequences.value_or(std::min(batching.max_sequences, chunk)),
            .step_tokens = chunk,
            .dense_type = config_.dense_type,
            .calibrate = config_.calibrate};
  }

  const std::vector<LayerRange>& AmongWorkers(const Node& node, LayerRange layers) {
    std::vector<LayerRange>& cut = worker_cuts_[{node.config.workers.value_or(1), layers.begin, layers.end}];
    if (cut.empty())
      cut =
          Partition(layers, node.config.workers.value_or(1), [this](int, LayerRange r) { return costs_.WorkShare(r); });
    return cut;
  }

  // One for each of the node's workers. A GPU takes dense weights and cache, and then as many layers' experts as fit.
  std::vector<StageSpec> SpecsOf(const StageSpec& shared, const Node& node, LayerRange layers) {
    std::vector<StageSpec> specs;
    for (const LayerRange stage : AmongWorkers(node, layers)) {
      StageSpec& spec = specs.emplace_back(shared);
      spec.layers = stage;
      spec.threads = node.threads;
      spec.expert_cache_bytes = CeilDiv(node.expert_cache_bytes, node.config.workers.value_or(1));
      if (node.gpus.empty()) continue;
      const GpuResources& gpu = node.gpus[specs.size() - 1];
      spec.device = DeviceKind::kCuda;
      spec.gpu = {gpu.index, gpu.memory_bytes - kGpuContextBytes,
                  node.config.gpu_experts ? gpu_costs_.ExpertLayersWithin(spec, gpu.memory_bytes) : 0};
    }
    return specs;
  }

  int64_t NodeBytes(const StageSpec& shared, const Node& node, LayerRange layers) {
    int64_t bytes = 0;
    for (const StageSpec& spec : SpecsOf(shared, node, layers)) bytes += costs_.PlannedBytes(spec);
    return bytes;
  }

  // What the stage leaves of its GPU, which is negative if it does not fit.
  int64_t GpuSpare(const StageSpec& spec) const {
    return spec.device == DeviceKind::kCpu ? 0 : spec.gpu.bytes + kGpuContextBytes - gpu_costs_.PlannedBytes(spec);
  }

  int64_t GpuShortfall(const StageSpec& shared, const Node& node, LayerRange layers) {
    int64_t bytes = 0;
    for (const StageSpec& spec : SpecsOf(shared, node, layers)) bytes -= std::min<int64_t>(GpuSpare(spec), 0);
    return bytes;
  }

  // The share of a worker's time that is left once its GPU reads all but the experts in RAM.
  double TimeLeft(const Node& node, size_t worker, const StageSpec& spec) const {
    if (node.gpus.empty()) return 1;
    const double ram_rate = node.config.bytes_per_second
                                ? static_cast<double>(*node.config.bytes_per_second) / node.config.workers.value_or(1)
                                : kAssumedThreadRate * node.threads;
    const double in_ram = static_cast<double>(costs_.ExpertTokenBytes(gpu_costs_.HybridLayers(spec))) /
                          static_cast<double>(costs_.TokenBytes(spec.layers));
    return in_ram + (1 - in_ram) * ram_rate / node.gpus[worker].bytes_per_second;
  }

  // The share of a worker's time that is added by reading the experts that its cache misses, were all equally likely.
  double TimeOnDisk(const StageSpec& spec) const {
    const auto cached = static_cast<double>(costs_.ExpertCacheBytes(spec));
    if (cached == 0) return 0;
    const double missed = std::max(0.0, 1 - cached / static_cast<double>(costs_.ExpertBytes(spec.layers)));
    return kDiskSlowness * missed * static_cast<double>(costs_.ExpertTokenBytes(spec.layers)) /
           static_cast<double>(costs_.TokenBytes(spec.layers));
  }

  std::vector<LayerRange> AmongNodes(const std::function<double(const Node&, LayerRange)>& cost) const {
    return Partition({0, model_.LayerCount()}, static_cast<int>(nodes_.size()), [&](int i, LayerRange layers) {
      return nodes_[i].MayTake(layers) ? cost(nodes_[i], layers) : kImpossible;
    });
  }

  // Of the cuts that fit, the one whose slowest stage is fastest. Empty if none fits.
  std::vector<LayerRange> FastestCut(const StageSpec& shared) {
    return AmongNodes([&](const Node& node, LayerRange layers) {
      // The first test is much cheaper, and settles most cases when there are many nodes.
      if (node.expert_cache_bytes == 0 && costs_.WeightBytes(layers) > node.memory_bytes) return kImpossible;
      if (NodeBytes(shared, node, layers) > node.memory_bytes) return kImpossible;
      double slowest = 0;
      for (size_t worker = 0; const StageSpec& spec : SpecsOf(shared, node, layers)) {
        if (GpuSpare(spec) < 0) return kImpossible;
        slowest =
            std::max(slowest, costs_.WorkShare(spec.layers) * (TimeLeft(node, worker++, spec) + TimeOnDisk(spec)));
      }
      return slowest / node.speed;
    });
  }

  bool Fits(const StageSpec& shared) { return !FastestCut(shared).empty(); }

  // `shared` fits as it is.
  int MostPages(StageSpec shared, int most) {
    return Largest(shared.pages, most, [&](int pages) {
      shared.pages = pages;
      return Fits(shared);
    });
  }

  // Grows a cache of one context into at most half of the memory that each node and GPU has left.
  int PagesWithSpare(const StageSpec& shared, const std::vector<LayerRange>& cut) {
    const int64_t useful = std::max<int64_t>(kCachedContexts * shared.pages, PagesFor(kAmpleCacheTokens));
    return Largest(shared.pages, static_cast<int>(std::min(useful, int64_t{shared.pages} * shared.slots)),
                   [&](int pages) {
                     StageSpec grown = shared;
                     grown.pages = pages;
                     for (size_t i = 0; i < nodes_.size(); ++i) {
                       const int64_t limit = (NodeBytes(shared, nodes_[i], cut[i]) + nodes_[i].memory_bytes) / 2;
                       if (NodeBytes(grown, nodes_[i], cut[i]) > limit) return false;
                       for (StageSpec spec : SpecsOf(shared, nodes_[i], cut[i])) {
                         const int64_t spare = GpuSpare(spec);
                         spec.pages = pages;
                         if (GpuSpare(spec) < spare / 2) return false;
                       }
                     }
                     return true;
                   });
  }

  Plan Assemble(const StageSpec& shared, const std::vector<LayerRange>& cut, int context) {
    Plan plan{
        .context = context, .pages = shared.pages, .chunk_tokens = shared.step_tokens, .max_sequences = shared.slots};
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const std::string& node = nodes_[i].config.name;
      int index = 0;
      for (const StageSpec& spec : SpecsOf(shared, nodes_[i], cut[i])) {
        plan.workers.push_back({.name = WorkerName(node, index),
                                .node = node,
                                .index = index,
                                .stage = static_cast<int>(plan.workers.size()),
                                .spec = spec,
                                .experts = ExpertsOf(model_),
                                .weight_bytes = costs_.LoadedBytes(spec),
                                .expert_cache_bytes = costs_.ExpertCacheBytes(spec),
                                .disk_expert_bytes = costs_.WeightBytes(spec.layers) - costs_.LoadedBytes(spec),
                                .cache_bytes = CacheBytes(model_, spec),
                                .planned_bytes = costs_.PlannedBytes(spec),
                                .token_bytes = costs_.TokenBytes(spec.layers),
                                .gpu_bytes = nodes_[i].gpus.empty() ? 0 : gpu_costs_.PlannedBytes(spec)});
        ++index;
      }
    }
    return plan;
  }

  Status CheckExpertCaches(const Plan& plan) const {
    int64_t least = 0;  // for a worker
    const PlannedWorker* neediest = nullptr;
    for (const PlannedWorker& worker : plan.workers) {
      if (worker.expert_cache_bytes <= std::max(least, worker.spec.expert_cache_bytes)) continue;
      least = worker.expert_cache_bytes;
      neediest = &worker;
    }
    if (neediest == nullptr) return OkStatus();
    const NodeConfig& node = NodeOf(config_, *neediest);
    return Invalid(
        "node '{}': an `expert_cache` of {} leaves worker {} no room for one expert of each size; raise it to {}MB or "
        "more",
        node.name, FormatBytes(node.expert_cache_bytes.value_or(0)), neediest->name,
        CeilDiv(least * node.workers.value_or(1), kMegabyte));
  }

  // A size in megabytes that fits on every node and leaves room for context and batching, or 0 if there is none.
  int SuggestedExpertCache(const StageSpec& shared) const {
    Planner trial = *this;
    const auto fits = [&](int megabytes) {
      for (Node& node : trial.nodes_) node.expert_cache_bytes = megabytes * kMegabyte;
      return trial.Fits(shared);
    };
    const int64_t most = std::min(costs_.ExpertBytes({0, model_.LayerCount()}),
                                  std::ranges::min_element(nodes_, {}, &Node::memory_bytes)->memory_bytes);
    return fits(1) ? Largest(1, static_cast<int>(most / kMegabyte), fits) * 3 / 4 : 0;
  }

  // The changes of settings that were tried and found to fit, and then those that always help.
  std::vector<std::string> Remedies(const StageSpec& shared) {
    std::vector<std::string> remedies;
    StageSpec shorter = shared;
    shorter.pages = PagesFor(kLeastContext);
    if (shorter.pages < shared.pages && Fits(shorter)) {
      remedies.push_back(fmt::format("set `{}: {}` or less", config_.cache_tokens ? "cache_tokens" : "context",
                                     int64_t{MostPages(shorter, shared.pages)} * kPageTokens));
    }
    StageSpec narrower = shared;
    narrower.kv_type = KvType::kFp8;
    if (Fits(narrower)) remedies.emplace_back("set `kv_type: fp8`");
    StageSpec leaner = shared;
    leaner.step_tokens = kBatchings.back().chunk_tokens;
    leaner.slots = kBatchings.back().max_sequences;
    if (Fits(leaner)) remedies.emplace_back("lower `chunk_tokens` and `max_sequences`");
    if (Planner(WithDenseType(model_, "Q8_0"), config_, resources_).Fits(shared))
      remedies.emplace_back("set `dense_type: q8_0`");
    if (const int megabytes = SuggestedExpertCache(shared); megabytes > 0) {
      remedies.push_back(fmt::format("set `expert_cache: {}` to read experts from disk, slowly", RoundSize(megabytes)));
    }
    if (std::ranges::any_of(nodes_, [](const Node& node) { return node.config.layers.has_value(); })) {
      remedies.emplace_back("change the nodes' `layers`");
    }
    remedies.emplace_back("add memory or nodes");
    return remedies;
  }

  // Describes the cut that comes nearest to fitting.
  Status Refuse(const StageSpec& shared) {
    const auto excess = [&](const Node& node, LayerRange layers) {
      return std::max<int64_t>(0, NodeBytes(shared, node, layers) - node.memory_bytes) +
             GpuShortfall(shared, node, layers);
    };
    const std::vector<LayerRange> cut =
        AmongNodes([&](const Node& node, LayerRange layers) { return static_cast<double>(excess(node, layers)); });
    int64_t shortfall = 0;
    size_t worst = 0;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      shortfall += excess(nodes_[i], cut[i]);
      if (excess(nodes_[i], cut[i]) > excess(nodes_[worst], cut[worst])) worst = i;
    }
    const Node& node = nodes_[worst];
    if (const int64_t lacking = GpuShortfall(shared, node, cut[worst]); lacking > 0) {
      return Error(
          StatusCode::kResourceExhausted,
          "the model does not fit in GPU memory: with {} for a worker, node '{}' is {} short for the dense weights "
          "of layers {}-{} and a cache of {} tokens. To make it fit, {}, or use `device: cpu`",
          FormatBytes(node.gpus.front().memory_bytes), node.config.name, FormatBytes(lacking), cut[worst].begin,
          cut[worst].end - 1, int64_t{shared.pages} * kPageTokens, fmt::join(Remedies(shared), ", or "));
    }
    return Error(
        StatusCode::kResourceExhausted,
        "the model does not fit in memory: the cluster is {} short for {} of weights and a cache of {} tokens. "
        "At best, node '{}' needs {} for layers {}-{} and has {}. To make it fit, {}, or use a smaller checkpoint",
        FormatBytes(shortfall), FormatBytes(costs_.WeightBytes({0, model_.LayerCount()})),
        int64_t{shared.pages} * kPageTokens, node.config.name, FormatBytes(NodeBytes(shared, node, cut[worst])),
        cut[worst].begin, cut[worst].end - 1, FormatBytes(node.memory_bytes), fmt::join(Remedies(shared), ", or "));
  }

  const Model& model_;
  const ClusterConfig& config_;
  std::span<const NodeResources> resources_;
  StageCosts costs_;
  GpuCosts gpu_costs_;
  std::vector<Node> nodes_;
  std::map<std::tuple<int, int, int>, std::vector<LayerRange>> worker_cuts_;  // by workers, first layer and end
};

}  // namespace

std::string WorkerName(const std::string& node, int index) { return fmt::format("{}-{}", node, index); }

const NodeConfig& NodeOf(const ClusterConfig& config, const PlannedWorker& worker) {
  return *std::ranges::find(config.nodes, worker.node, &NodeConfig::name);
}

StatusOr<Plan> MakePlan(const Model& stored, const ClusterConfig& config, std::span<const NodeResources> resources,
                        const LinkSpeed& /*network*/) {
  const Model model = WithDenseType(stored, config.dense_type);
  CARAVAN_CHECK(resources.size() == config.nodes.size());
  if (config.context > model.context) {
    return Invalid("context is {}, but this model was made for at most {} tokens; lower it or leave it out",
                   config.context.value_or(0), model.context);
  }
  RETURN_IF_ERROR(CheckLayers(config, model.LayerCount()));
  StatusOr<Plan> plan = Planner(model, config, resources).Run();
  if (plan.ok() && plan->context >= std::min(kAmpleContext, config.context.value_or(model.context))) return plan;

  std::vector<NodeResources> fewer(resources.begin(), resources.end());
  bool differs = false;
  for (size_t i = 0; i < fewer.size(); ++i) {
    if (!config.nodes[i].NeedsGpu()) differs |= !std::exchange(fewer[i].gpus, {}).empty();
  }
  if (!differs) return plan;
  StatusOr<Plan> on_cpus = Planner(model, config, fewer).Run();
  return plan.ok() && (!on_cpus.ok() || on_cpus->context <= plan->context) ? plan : on_cpus;
}

}  // namespace caravan
