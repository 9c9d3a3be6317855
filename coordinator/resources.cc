#include "coordinator/resources.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "base/size.h"

namespace caravan {
namespace {

using Cores = std::vector<std::vector<int>>;

bool IsHere(const NodeConfig& node) { return node.host.empty(); }

// The machine's cores, cut down to `cpus`.
Cores CoresAmong(const Machine& machine, const std::vector<int>& cpus) {
  Cores cores;
  for (const std::vector<int>& core : machine.cores) {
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
    if (!IsHere(node)) continue;
    std::erase_if(cores, [&](const auto& core) { return std::ranges::find_first_of(core, node.cpus) != core.end(); });
  }
  return cores.empty() ? machine.cores : cores;
}

Status CheckCpus(const NodeConfig& node, const Machine& machine) {
  for (const int cpu : node.cpus) {
    if (CoresAmong(machine, {cpu}).empty()) {
      return Invalid(
          "node '{}': `cpus` names CPU {}, which this process may not use; `taskset -cp $$` lists those it may",
          node.name, cpu);
    }
  }
  return OkStatus();
}

// What the nodes on this machine leave to those among them that state no figure of their own.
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

// Of a GPU that cannot be seen: a consumer card's.
constexpr double kAssumedGpuRate = 5e11;

StatusOr<std::vector<GpuResources>> StatedGpus(const NodeConfig& node) {
  std::vector<GpuResources> gpus;
  if (!node.gpu_memory_bytes) {
    if (!node.NeedsGpu()) return gpus;
    return Invalid("its GPUs cannot be detected from here; give it a `gpu_memory` such as 24GB");
  }
  for (int worker = 0; worker < node.workers.value_or(1); ++worker) {
    const int index = node.gpus.empty() ? worker : node.gpus[worker % node.gpus.size()];
    gpus.push_back({index, *node.gpu_memory_bytes, kAssumedGpuRate});
  }
  return gpus;
}

// Each with all of its GPU's free memory. `turn` counts the workers that have taken any GPU.
StatusOr<std::vector<GpuResources>> TakeGpus(const NodeConfig& node, const StatusOr<std::vector<GpuInfo>>& found,
                                             size_t& turn) {
  std::vector<GpuResources> gpus;
  if (!node.NeedsGpu() && !(found.ok() && std::ranges::all_of(*found, &GpuInfo::proven))) return gpus;
  if (!found.ok()) return Invalid("{}, or use `device: cpu`", Message(found.status()));
  for (int worker = 0; worker < node.workers.value_or(1); ++worker) {
    const int index = node.gpus.empty() ? (*found)[turn++ % found->size()].index : node.gpus[worker % node.gpus.size()];
    const auto gpu = std::ranges::find(*found, index, &GpuInfo::index);
    if (gpu == found->end())
      return Invalid("`gpus` names GPU {}, which is absent or cannot run this build's kernels", index);
    gpus.push_back({index, gpu->free_bytes, gpu->read_rate});
  }
  return gpus;
}

}  // namespace

StatusOr<std::vector<NodeResources>> SurveyNodes(const ClusterConfig& config, const Machine& machine) {
  Remainder memory{machine.memory_bytes};
  Remainder cores{std::min<int64_t>(machine.usable_cores, std::ssize(UnclaimedCores(config, machine)))};
  for (const NodeConfig& node : config.nodes) {
    if (!IsHere(node)) continue;
    RETURN_IF_ERROR(CheckCpus(node, machine));
    memory.amount -= node.memory_bytes.value_or(0);
    if (!node.memory_bytes) memory.workers += node.workers.value_or(1);
    if (!node.cpus.empty()) continue;
    cores.amount -= int64_t{node.threads.value_or(0)} * node.workers.value_or(1);
    if (!node.threads) cores.workers += node.workers.value_or(1);
  }

  std::vector<NodeResources> all;
  for (const NodeConfig& node : config.nodes) {
    if (!IsHere(node) && !node.memory_bytes) {
      return Invalid("node '{}' is on {}, whose memory cannot be detected from here; give it a `memory` such as 192GB",
                     node.name, node.host);
    }
    NodeResources& resources = all.emplace_back();
    resources.memory_bytes = node.memory_bytes ? *node.memory_bytes : memory.ShareOf(node);
    if (node.threads) {
      resources.cores = *node.threads * node.workers.value_or(1);
    } else if (!IsHere(node)) {
      resources.cores = static_cast<int>(node.cpus.size());
    } else {
      const int64_t share = node.cpus.empty() ? cores.ShareOf(node) : std::ssize(CoresAmong(machine, node.cpus));
      resources.cores = std::clamp(static_cast<int>(share), 1, machine.usable_cores);
    }
  }
  return all;
}

Status SurveyGpus(const ClusterConfig& config, std::span<NodeResources> resources,
                  const std::function<StatusOr<std::vector<GpuInfo>>()>& probe) {
  std::optional<StatusOr<std::vector<GpuInfo>>> found;
  std::map<int, int> sharers;
  for (size_t i = 0, turn = 0; i < resources.size(); ++i) {
    const NodeConfig& node = config.nodes[i];
    if (node.device == DeviceKind::kCpu) continue;
    if (std::ssize(node.gpus) > node.workers.value_or(1)) {
      return Invalid("node '{}': `gpus` names {}, and a worker uses one; set `workers: {}`", node.name,
                     node.gpus.size(), node.gpus.size());
    }
    if (IsHere(node) && !found) found = probe();
    const auto gpus = IsHere(node) ? TakeGpus(node, *found, turn) : StatedGpus(node);
    RETURN_IF_ERROR(At(fmt::format("node '{}'", node.name), gpus.status()));
    resources[i].gpus = *gpus;
    for (const GpuResources& gpu : *gpus) sharers[gpu.index] += IsHere(node) ? 1 : 0;
  }
  for (size_t i = 0; i < resources.size(); ++i) {
    if (!IsHere(config.nodes[i])) continue;
    for (GpuResources& gpu : resources[i].gpus) {
      gpu.memory_bytes =
          std::min(gpu.memory_bytes / sharers[gpu.index], config.nodes[i].gpu_memory_bytes.value_or(INT64_MAX));
    }
  }
  return OkStatus();
}

std::vector<std::vector<int>> AssignCpus(const ClusterConfig& config, const Plan& plan, const Machine& machine) {
  // Workers draw on one pool of cores when their nodes have the same `cpus`, or none.
  std::map<std::vector<int>, std::vector<size_t>> pools;
  for (size_t i = 0; i < plan.workers.size(); ++i) {
    const NodeConfig& node = NodeOf(config, plan.workers[i]);
    if (IsHere(node)) pools[node.cpus].push_back(i);
  }

  std::vector<std::vector<int>> assigned(plan.workers.size());
  for (const auto& [cpus, workers] : pools) {
    const Cores cores = cpus.empty() ? UnclaimedCores(config, machine) : CoresAmong(machine, cpus);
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

Status CheckFitsMachine(const ClusterConfig& config, const Plan& plan, const Machine& machine) {
  int64_t planned = 0;
  for (const PlannedWorker& worker : plan.workers) planned += IsHere(NodeOf(config, worker)) ? worker.planned_bytes : 0;
  if (planned <= machine.total_bytes) return OkStatus();
  return Error(StatusCode::kResourceExhausted,
               "the plan puts {} on this machine, which has {}; lower the nodes' `memory`, or leave it out to have it "
               "detected",
               FormatBytes(planned), FormatBytes(machine.total_bytes));
}

}  // namespace caravan
