#include "coordinator/plan/plan.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/ratio.h"
#include "coordinator/plan/cost/prediction.h"
#include "coordinator/plan/moves.h"
#include "coordinator/plan/parts.h"
#include "coordinator/plan/refusal.h"
#include "coordinator/plan/sizing.h"

namespace caravan::plan {
namespace {

// Group sizes are compared by the time that they take for a prompt followed by this many output tokens.
constexpr int kTypicalOutputTokens = 256;

// Plans are ranked by capacity before speed: first by their context, then by their batch sizes.
auto ServingCapacity(const std::optional<Plan>& plan) {
  return plan ? std::tuple(plan->context, plan->max_sequences, plan->chunk_tokens) : std::tuple(0, 0, 0);
}

// Tries the layouts that a cluster file allows, on a fixed choice of devices.
class Planner {
 public:
  Planner(const model::Model& stored, const config::ClusterConfig& config, std::span<const NodeResources> resources,
          const LinkSpeed& network)
      : stored_(stored), config_(config), resources_(resources), network_(network) {
    for (size_t i = 0; i < resources.size(); ++i) workers_ += WorkerCount(config.nodes[i], resources[i]);
  }

  // Fails only on settings that contradict each other. Returns nullopt if the model does not fit.
  StatusOr<std::optional<Plan>> Run() const {
    if (config_.workers_per_stage > workers_) {
      return Invalid(
          "workers_per_stage is {}, but the cluster has {} worker(s); raise `workers`, add nodes, or set "
          "`device: cuda` for a group of GPUs",
          config_.workers_per_stage.value_or(0), workers_);
    }
    StatusOr<Candidate> best = TryGroupSize(ConfiguredGroupSize());
    if (config_.workers_per_stage == config::kMeasureLinks) {
      for (const int size : OtherGroupSizes()) {
        StatusOr<Candidate> other = TryGroupSize(size);
        if (other.ok() && other->plan && (!best.ok() || other->Score() > best->Score())) best = std::move(other);
      }
    }
    RETURN_IF_ERROR(best.status());
    return std::move(best->plan);
  }

  // Takes the layout with the fewest stages, since that is nearest to the group size that was asked for, and then the
  // one that moves the fewest weights.
  StatusOr<Plan> Replan(const Plan& current) const {
    const std::optional<int> size = config_.workers_per_stage == config::kMeasureLinks && LargestGroupSize(current) > 1
                                        ? std::optional(LargestGroupSize(current))
                                        : ConfiguredGroupSize();
    std::vector<Layout> layouts{LayOut(config_, resources_, size)};
    if (size > 1) layouts.push_back(RegroupLikeCurrent(layouts.front(), *size, config_, current));

    ModelCosts costs(stored_, config_);
    const auto cost = [&](const Plan& plan) { return std::pair(plan.StageCount(), MovedBytes(costs, current, plan)); };
    std::optional<Plan> best;
    for (const Layout& layout : layouts) {
      StatusOr<std::optional<Plan>> plan = TryReplan(costs, layout, current);
      if (&layout == &layouts.front()) RETURN_IF_ERROR(plan.status());
      if (plan.ok() && *plan && (!best || cost(**plan) < cost(*best))) best = *std::move(plan);
    }
    if (best) return *std::move(best);
    ASSIGN_OR_RETURN(const std::vector<LayerSplitter> splitters, SplittersFor(costs, layouts.front()));
    return DoesNotFitError(splitters.back(), std::nullopt);
  }

  // Call this when Run() has returned no plan.
  Status ExplainWhyNothingFits() const {
    ModelCosts costs(stored_, config_);
    ASSIGN_OR_RETURN(const std::vector<LayerSplitter> splitters,
                     SplittersFor(costs, LayOut(config_, resources_, ConfiguredGroupSize())));
    const bool worth_trying =
        config_.workers_per_stage != config::kMeasureLinks && splitters.back().HasRoomForWeights();
    return DoesNotFitError(splitters.back(), worth_trying ? FittingGroupSize() : std::nullopt);
  }

 private:
  struct Candidate {
    std::optional<Plan> plan;
    double seconds = 0;  // for a typical request, at assumed speeds

    std::pair<int, double> Score() const { return {plan ? plan->context : 0, -seconds}; }
  };

  std::optional<int> ConfiguredGroupSize() const {
    return config_.workers_per_stage == config::kMeasureLinks ? std::nullopt : config_.workers_per_stage;
  }

  // Returns the group sizes that give a different layout from the configured size, and that put no GPU in a group.
  std::vector<int> OtherGroupSizes() const {
    const auto stages = [&](std::optional<int> size) {
      std::vector<int> sizes;
      for (const SiteGroup& group : LayOut(config_, resources_, size)) sizes.push_back(group.size());
      return sizes;
    };
    const auto groups_a_gpu = [&](int size) {
      return std::ranges::any_of(LayOut(config_, resources_, size),
                                 [](const SiteGroup& group) { return group.size() > 1 && group.HasGpu(); });
    };
    std::vector<int> others;
    for (int size = 1; size <= std::min(workers_, kMaxGroupSize); ++size) {
      if (stages(size) != stages(ConfiguredGroupSize()) && !groups_a_gpu(size)) others.push_back(size);
    }
    return others;
  }

  std::optional<int> FittingGroupSize() const {
    for (const int size : OtherGroupSizes()) {
      if (const StatusOr<Candidate> other = TryGroupSize(size); other.ok() && other->plan) return size;
    }
    return std::nullopt;
  }

  // Returns a LayerSplitter for each way of choosing the members' parts. The last one is the fastest.
  StatusOr<std::vector<LayerSplitter>> SplittersFor(ModelCosts& costs, Layout layout) const {
    ASSIGN_OR_RETURN(const std::vector<StageBlock> blocks, StageBlocksOf(layout, config_, stored_.LayerCount()));
    // `shard_all` changes how results round, so it follows the measured link only if the cluster file asks for that.
    const LinkSpeed links = config_.workers_per_stage == config::kMeasureLinks ? network_ : LinkSpeed();
    for (SiteGroup& group : layout) group.shard_all = ShouldDivideAll(stored_, config_, group, links);
    std::vector<LayerSplitter> splitters{{costs, PartsByMemory(layout), blocks}};
    if (HasUnequalMembers(layout)) splitters.emplace_back(costs, PartsBySpeed(splitters.front()), blocks);
    return splitters;
  }

  StatusOr<Candidate> TryGroupSize(std::optional<int> group_size) const {
    ModelCosts costs(stored_, config_);
    ASSIGN_OR_RETURN(const std::vector<LayerSplitter> splitters,
                     SplittersFor(costs, LayOut(config_, resources_, group_size)));
    Candidate candidate;
    Layout layout;
    for (const LayerSplitter& splitter : splitters) {
      std::optional<Plan> plan = SizePlan(splitter);
      if (ServingCapacity(plan) < ServingCapacity(candidate.plan)) continue;
      candidate.plan = std::move(plan);
      layout = splitter.layout();
    }
    if (!candidate.plan) return candidate;
    if (config_.workers_per_stage == config::kMeasureLinks) {
      const Prediction assumed = Predict(costs, layout, *candidate.plan, network_);
      candidate.seconds = assumed.prompt_tokens / assumed.prefill + kTypicalOutputTokens / assumed.decode;
    }
    candidate.plan->prediction = PredictWithProbes(costs, std::move(layout), *candidate.plan);
    return candidate;
  }

  // The groups keep their shares, and so their rounding, wherever that fits.
  StatusOr<std::optional<Plan>> TryReplan(ModelCosts& costs, const Layout& layout, const Plan& current) const {
    ASSIGN_OR_RETURN(std::vector<LayerSplitter> splitters, SplittersFor(costs, layout));
    splitters.push_back(splitters.back().With(KeepShares(splitters.back().layout(), config_, current)));
    for (; !splitters.empty(); splitters.pop_back()) {
      std::optional<Plan> plan = ResizePlan(splitters.back(), current);
      if (!plan) continue;
      plan->prediction = PredictWithProbes(costs, splitters.back().layout(), *plan);
      return plan;
    }
    return std::nullopt;
  }

  // Returns nullopt if a local node was not probed. Assumed speeds are only for the machines that cannot be probed.
  std::optional<Prediction> PredictWithProbes(ModelCosts& costs, Layout layout, const Plan& plan) const {
    bool probed = true;
    for (SiteGroup& group : layout) {
      for (Site& site : group.members) {
        const config::NodeConfig& node = config_.nodes[site.node];
        const NodeSpeed* speed = resources_[site.node].speed.get();
        if (speed == nullptr && node.IsHere() && !node.bytes_per_second) return std::nullopt;
        if (speed != nullptr) site.speed = speed->On(site.threads);
        probed = probed && speed != nullptr && !site.gpu && site.expert_cache_bytes == 0;
      }
    }
    Prediction prediction = Predict(costs, layout, plan, network_);
    prediction.probed = probed;
    return prediction;
  }

  const model::Model& stored_;
  const config::ClusterConfig& config_;
  std::span<const NodeResources> resources_;
  LinkSpeed network_;
  int workers_ = 0;
};

// Leaves out the GPUs that no worker is to use.
std::vector<NodeResources> UsableResources(const model::Model& stored, const config::ClusterConfig& config,
                                           std::span<const NodeResources> resources, bool optional_gpus) {
  CARAVAN_CHECK(resources.size() == config.nodes.size());
  std::vector<NodeResources> usable(resources.begin(), resources.end());
  for (size_t i = 0; i < usable.size(); ++i) {
    const config::NodeConfig& node = config.nodes[i];
    // Groups are unproven on GPUs, so a GPU joins one only if the cluster file asks for both the GPU and the group.
    if ((!optional_gpus || config.workers_per_stage > 1) && !node.NeedsGpu()) usable[i].gpus.clear();
    if (!node.workers && node.gpus.empty() && std::ssize(usable[i].gpus) > stored.LayerCount())
      usable[i].gpus.resize(stored.LayerCount());
  }
  return usable;
}

// NCCL does not allow two ranks of a communicator on one GPU.
Status CheckNcclNeighbours(const Plan& plan) {
  for (const PlannedWorker& worker : plan.workers) {
    for (const PlannedWorker& other : std::span(plan.workers.data(), &worker)) {
      if (worker.spec.nccl && other.spec.nccl && worker.stage - other.stage <= 1 && worker.node == other.node &&
          worker.spec.gpu.index == other.spec.gpu.index) {
        return Invalid(
            "workers {} and {} share GPU {}, which NCCL does not allow; lower `workers` or use `gpu_link: grpc`",
            other.name, worker.name, worker.spec.gpu.index);
      }
    }
  }
  return OkStatus();
}

}  // namespace

std::string WorkerName(const std::string& node, int index) { return fmt::format("{}-{}", node, index); }

double FractionOf(const GroupShare& share) {
  return Ratio(share.parts[share.member], std::reduce(share.parts.begin(), share.parts.end()));
}

int WorkerCount(const config::NodeConfig& node, const NodeResources& resources) {
  const size_t automatic = resources.gpus.empty() ? resources.numa.size() : resources.gpus.size();
  return node.workers.value_or(std::max(1, static_cast<int>(automatic)));
}

const config::NodeConfig& NodeOf(const config::ClusterConfig& config, const PlannedWorker& worker) {
  return *std::ranges::find(config.nodes, worker.node, &config::NodeConfig::name);
}

StatusOr<Plan> MakePlan(const model::Model& stored, const config::ClusterConfig& config,
                        std::span<const NodeResources> resources, const LinkSpeed& network) {
  if (config.context > stored.context) {
    return Invalid("context is {}, but this model was made for at most {} tokens; lower it or leave it out",
                   config.context.value_or(0), stored.context);
  }
  const std::vector<NodeResources> usable = UsableResources(stored, config, resources, /*optional_gpus=*/true);
  const std::vector<NodeResources> fewer_gpus = UsableResources(stored, config, resources, /*optional_gpus=*/false);
  const auto gpu_count = [](const NodeResources& node) { return node.gpus.size(); };
  const bool has_optional_gpus = !std::ranges::equal(usable, fewer_gpus, {}, gpu_count, gpu_count);

  const Planner planner(stored, config, usable, network);
  ASSIGN_OR_RETURN(std::optional<Plan> plan, planner.Run());
  if (has_optional_gpus &&
      (!plan || plan->context < std::min(kAmpleContext, config.context.value_or(stored.context)))) {
    const Planner on_cpus(stored, config, fewer_gpus, network);
    const StatusOr<std::optional<Plan>> other = on_cpus.Run();
    if (other.ok() && !*other && !plan) return on_cpus.ExplainWhyNothingFits();
    if (other.ok() && *other && (!plan || (*other)->context > plan->context)) plan = *other;
  }
  if (!plan) return planner.ExplainWhyNothingFits();
  RETURN_IF_ERROR(CheckExpertCaches(config, *plan));
  if (config.gpu_link == config::GpuLink::kNccl &&
      std::ranges::none_of(plan->workers, &StageSpec::nccl, &PlannedWorker::spec)) {
    return Invalid(
        "`gpu_link: nccl` needs GPU workers, and the plan has none; set `device: cuda` or leave the key out");
  }
  RETURN_IF_ERROR(CheckNcclNeighbours(*plan));
  return *std::move(plan);
}

StatusOr<Plan> Replan(const model::Model& stored, const config::ClusterConfig& config,
                      std::span<const NodeResources> resources, const Plan& current, const LinkSpeed& network) {
  config::ClusterConfig pinned = config;
  pinned.context = current.context;
  pinned.chunk_tokens = current.chunk_tokens;
  pinned.max_sequences = current.max_sequences;
  const auto took_optional_gpu = [&](const PlannedWorker& worker) {
    const auto node = std::ranges::find(config.nodes, worker.node, &config::NodeConfig::name);
    return worker.spec.device != DeviceKind::kCpu && (node == config.nodes.end() || !node->NeedsGpu());
  };
  const std::vector<NodeResources> usable =
      UsableResources(stored, pinned, resources, std::ranges::any_of(current.workers, took_optional_gpu));
  ASSIGN_OR_RETURN(Plan plan, Planner(stored, pinned, usable, network).Replan(current));
  RETURN_IF_ERROR(CheckExpertCaches(config, plan));
  RETURN_IF_ERROR(CheckNcclNeighbours(plan));
  return plan;
}

}  // namespace caravan::plan
