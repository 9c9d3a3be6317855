#include "coordinator/config/resources.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "base/size.h"
#include "coordinator/plan/cost/probe.h"
#include "coordinator/plan/cost/share_costs.h"
#include "coordinator/plan/layout.h"

namespace caravan::config {
namespace {

using Cores = std::vector<std::vector<int>>;

// Returns the cores with only their CPUs that are in `cpus`.
Cores CoresAmong(const Cores& all, const std::vector<int>& cpus) {
  Cores cores;
  for (const std::vector<int>& core : all) {
    std::vector<int> kept;
    std::ranges::set_intersection(core, cpus, std::back_inserter(kept));
    if (!kept.empty()) cores.push_back(std::move(kept));
  }
  return cores;
}

// The cores that no node's `cpus` names, or all of them if that leaves none.
Cores UnclaimedCores(const ClusterConfig& config, const Machine& machine) {
  Cores cores = machine.cores;
  for (const NodeConfig& node : config.nodes) {
    if (!node.IsHere()) continue;
    std::erase_if(cores, [&](const auto& core) { return std::ranges::find_first_of(core, node.cpus) != core.end(); });
  }
  return cores.empty() ? machine.cores : cores;
}

// Returns the cores that a worker may be given.
Cores CoresFor(const ClusterConfig& config, const std::vector<int>& cpus, std::optional<int> numa_node,
               const Machine& machine) {
  Cores cores = cpus.empty() ? UnclaimedCores(config, machine) : CoresAmong(machine.cores, cpus);
  const auto home = std::ranges::find(machine.numa_nodes, numa_node.value_or(-1), &NumaNode::index);
  return home == machine.numa_nodes.end() ? cores : CoresAmong(cores, home->cpus);
}

// Returns each worker's NUMA node, or nothing unless the workers can be divided evenly among several NUMA nodes. A
// cgroup's CPU quota is spread over them.
std::vector<plan::NumaResources> NumaOf(const ClusterConfig& config, const NodeConfig& node, const Machine& machine) {
  const auto shares_cores = [](const NodeConfig& other) { return other.IsHere() && other.cpus.empty(); };
  if (node.cpus.empty() && std::ranges::count_if(config.nodes, shares_cores) > 1) return {};
  std::vector<plan::NumaResources> homes;
  int cores = 0;
  for (const NumaNode& numa : machine.numa_nodes) {
    const auto own = static_cast<int>(CoresFor(config, node.cpus, numa.index, machine).size());
    if (own > 0) homes.push_back({numa.index, numa.memory_bytes, own});
    cores += own;
  }
  const auto count = static_cast<int>(homes.size());
  if (count < 2 || count > machine.usable_cores || node.workers.value_or(count) % count != 0) return {};

  const int each = node.workers.value_or(count) / count;
  std::vector<plan::NumaResources> workers;
  for (const plan::NumaResources& home : homes) {
    const int usable = home.cores * std::min(cores, machine.usable_cores) / cores;
    workers.insert(workers.end(), each, {home.index, home.memory_bytes / each, std::max(1, usable / each)});
  }
  return workers;
}

Status CheckCpus(const NodeConfig& node, const Machine& machine) {
  for (const int cpu : node.cpus) {
    if (CoresAmong(machine.cores, {cpu}).empty()) {
      return Invalid(
          "node '{}': `cpus` names CPU {}, which this process may not use; `taskset -cp $$` lists those it may",
          node.name, cpu);
    }
  }
  return OkStatus();
}

// The memory or cores of this machine that no node has claimed. Nodes that state no figure share them by their workers.
struct Remainder {
  int64_t amount = 0;
  int workers = 0;

  int64_t ShareOf(const NodeConfig& node) const {
    return std::max<int64_t>(amount, 0) * node.workers.value_or(1) / workers;
  }
};

std::vector<int> CpusOf(std::span<const std::vector<int>> cores) {
  std::vector<int> cpus;
  for (const std::vector<int>& core : cores) cpus.insert(cpus.end(), core.begin(), core.end());
  std::ranges::sort(cpus);
  return cpus;
}

// A remote GPU is assumed to have a consumer card's memory bandwidth, in bytes per second.
constexpr double kAssumedGpuRate = 5e11;

int GpuWorkers(const NodeConfig& node, size_t unlisted) {
  return node.workers.value_or(static_cast<int>(node.gpus.empty() ? unlisted : node.gpus.size()));
}

StatusOr<std::vector<plan::GpuResources>> StatedGpus(const NodeConfig& node) {
  std::vector<plan::GpuResources> gpus;
  if (!node.gpu_memory_bytes) {
    if (!node.NeedsGpu()) return gpus;
    return Invalid("its GPUs cannot be detected from here; give it a `gpu_memory` such as 24GB");
  }
  for (int worker = 0; worker < GpuWorkers(node, 1); ++worker) {
    const int index = node.gpus.empty() ? worker : node.gpus[worker % node.gpus.size()];
    gpus.push_back({index, *node.gpu_memory_bytes, kAssumedGpuRate});
  }
  return gpus;
}

// Gives each of the node's workers a GPU, with all of its free memory. `turn` is the position in a round robin over
// GPUs.
StatusOr<std::vector<plan::GpuResources>> TakeGpus(const NodeConfig& node,
                                                   const StatusOr<std::vector<kernels::GpuInfo>>& found, bool alone,
                                                   size_t& turn) {
  std::vector<plan::GpuResources> gpus;
  if (!node.NeedsGpu() && !(found.ok() && std::ranges::all_of(*found, &kernels::GpuInfo::proven))) return gpus;
  if (!found.ok()) return Invalid("{}, or use `device: cpu`", Message(found.status()));
  for (int worker = 0; worker < GpuWorkers(node, alone ? found->size() : 1); ++worker) {
    const int index = node.gpus.empty() ? (*found)[turn++ % found->size()].index : node.gpus[worker % node.gpus.size()];
    const auto gpu = std::ranges::find(*found, index, &kernels::GpuInfo::index);
    if (gpu == found->end())
      return Invalid("`gpus` names GPU {}, which is absent or cannot run this build's kernels", index);
    gpus.push_back({index, gpu->free_bytes, gpu->read_rate});
  }
  return gpus;
}

}  // namespace

StatusOr<std::vector<plan::NodeResources>> SurveyNodes(const ClusterConfig& config, const Machine& machine) {
  Remainder memory{machine.memory_bytes};
  Remainder cores{std::min<int64_t>(machine.usable_cores, std::ssize(UnclaimedCores(config, machine)))};
  for (const NodeConfig& node : config.nodes) {
    if (!node.IsHere()) continue;
    RETURN_IF_ERROR(CheckCpus(node, machine));
    memory.amount -= node.memory_bytes.value_or(0);
    if (!node.memory_bytes) memory.workers += node.workers.value_or(1);
    if (!node.cpus.empty()) continue;
    cores.amount -= int64_t{node.threads.value_or(0)} * node.workers.value_or(1);
    if (!node.threads) cores.workers += node.workers.value_or(1);
  }

  std::vector<plan::NodeResources> all;
  for (const NodeConfig& node : config.nodes) {
    if (!node.IsHere() && !node.memory_bytes) {
      return Invalid("node '{}' is on {}, whose memory cannot be detected from here; give it a `memory` such as 192GB",
                     node.name, node.host);
    }
    plan::NodeResources& resources = all.emplace_back();
    resources.memory_bytes = node.memory_bytes ? *node.memory_bytes : memory.ShareOf(node);
    if (node.IsHere()) resources.numa = NumaOf(config, node, machine);
    if (node.threads) {
      resources.cores = *node.threads * plan::WorkerCount(node, resources);
    } else if (!node.IsHere()) {
      resources.cores = static_cast<int>(node.cpus.size());
    } else {
      const int64_t share = node.cpus.empty() ? cores.ShareOf(node) : std::ssize(CoresAmong(machine.cores, node.cpus));
      resources.cores = std::clamp(static_cast<int>(share), 1, machine.usable_cores);
    }
  }
  return all;
}

Status SurveyGpus(const ClusterConfig& config, std::span<plan::NodeResources> resources,
                  const std::function<StatusOr<std::vector<kernels::GpuInfo>>()>& probe) {
  std::optional<StatusOr<std::vector<kernels::GpuInfo>>> found;
  std::map<int, int> sharers;
  const auto takers = std::ranges::count_if(
      config.nodes, [](const NodeConfig& node) { return node.IsHere() && node.device != DeviceKind::kCpu; });
  for (size_t i = 0, turn = 0; i < resources.size(); ++i) {
    const NodeConfig& node = config.nodes[i];
    if (node.device == DeviceKind::kCpu) continue;
    if (node.workers && std::ssize(node.gpus) > *node.workers) {
      return Invalid("node '{}': `gpus` names {}, and a worker uses one; set `workers: {}`", node.name,
                     node.gpus.size(), node.gpus.size());
    }
    if (node.IsHere() && !found) found = probe();
    const auto gpus = node.IsHere() ? TakeGpus(node, *found, takers == 1, turn) : StatedGpus(node);
    RETURN_IF_ERROR(At(fmt::format("node '{}'", node.name), gpus.status()));
    resources[i].gpus = *gpus;
    for (const plan::GpuResources& gpu : *gpus) sharers[gpu.index] += node.IsHere() ? 1 : 0;
  }
  for (size_t i = 0; i < resources.size(); ++i) {
    const NodeConfig& node = config.nodes[i];
    if (!node.IsHere()) continue;
    for (plan::GpuResources& gpu : resources[i].gpus) {
      gpu.memory_bytes = std::min(gpu.memory_bytes / sharers[gpu.index], node.gpu_memory_bytes.value_or(INT64_MAX));
      // An external node's workers may be running already, so the memory that they hold does not show as free.
      if (node.launch == Launch::kExternal) gpu.memory_bytes = node.gpu_memory_bytes.value_or(gpu.memory_bytes);
    }
  }
  return OkStatus();
}

Status SurveySpeeds(const model::Model& stored, const ClusterConfig& config, const Machine& machine,
                    std::span<plan::NodeResources> resources) {
  std::vector<plan::Site> here;
  for (const plan::SiteGroup& group : plan::LayOut(config, resources, 1)) {
    if (config.nodes[group.members.front().node].IsHere()) here.push_back(group.members.front());
  }
  plan::ModelCosts costs(stored, config);
  std::map<int, std::shared_ptr<const plan::NodeSpeed>> by_threads;
  for (const plan::Site& site : here) {
    const NodeConfig& node = config.nodes[site.node];
    if (site.index > 0 || node.bytes_per_second || resources[site.node].speed) continue;
    if (!by_threads.contains(site.threads)) {
      const Cores cores = CoresFor(config, node.cpus, site.numa_node, machine);
      const plan::ProbeSite worker{site.threads,
                                   CpusOf(std::span(cores).first(std::min<size_t>(site.threads, cores.size())))};
      plan::ProbeSite neighbours{0, CpusOf(site.numa_node ? cores : machine.cores)};
      for (const plan::Site& other : here) neighbours.threads += other.numa_node == site.numa_node ? other.threads : 0;
      ASSIGN_OR_RETURN(plan::NodeSpeed speed, plan::ProbeSpeed(costs.Whole().work, worker, neighbours));
      by_threads[site.threads] = std::make_shared<plan::NodeSpeed>(std::move(speed));
    }
    resources[site.node].speed = by_threads[site.threads];
  }
  return OkStatus();
}

std::vector<std::vector<int>> AssignCpus(const ClusterConfig& config, const plan::Plan& plan, const Machine& machine) {
  // Workers draw on one pool of cores when their nodes have the same `cpus`, or none, and they have the same NUMA node.
  std::map<std::pair<std::vector<int>, std::optional<int>>, std::vector<size_t>> pools;
  for (size_t i = 0; i < plan.workers.size(); ++i) {
    const NodeConfig& node = plan::NodeOf(config, plan.workers[i]);
    if (node.IsHere()) pools[{node.cpus, plan.workers[i].spec.numa_node}].push_back(i);
  }

  std::vector<std::vector<int>> assigned(plan.workers.size());
  for (const auto& [pool, workers] : pools) {
    const Cores cores = CoresFor(config, pool.first, pool.second, machine);
    size_t threads = 0;
    for (const size_t i : workers) threads += plan.workers[i].spec.threads;
    size_t threads_before = 0;
    for (const size_t i : workers) {
      const size_t begin = cores.size() * threads_before / threads;
      threads_before += plan.workers[i].spec.threads;
      const size_t end = cores.size() * threads_before / threads;
      assigned[i] = CpusOf(threads <= cores.size() ? std::span(cores).subspan(begin, end - begin) : std::span(cores));
    }
  }
  return assigned;
}

Status CheckFitsMachine(const ClusterConfig& config, const plan::Plan& plan, const Machine& machine) {
  int64_t planned = plan.draft_bytes;
  for (const plan::PlannedWorker& worker : plan.workers)
    planned += plan::NodeOf(config, worker).IsHere() ? worker.planned_bytes : 0;
  if (planned <= machine.total_bytes) return OkStatus();
  return Error(StatusCode::kResourceExhausted,
               "the plan puts {} on this machine, which has {}; lower the nodes' `memory`, or leave it out to have it "
               "detected",
               FormatBytes(planned), FormatBytes(machine.total_bytes));
}

}  // namespace caravan::config
