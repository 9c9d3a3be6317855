#include "coordinator/plan/layout.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/ratio.h"

namespace caravan::plan {
namespace {

// Scratch grows with threads, so a machine whose cores cannot be counted is assumed to be a large one.
constexpr int kAssumedCores = 64;

// The bytes a second of an NVMe drive that cannot start reading a layer's experts until its router has run.
constexpr double kAssumedDiskRate = 2.5e9;

bool BindsToNumaNodes(const NodeResources& resources) { return resources.gpus.empty() && !resources.numa.empty(); }

int TotalThreads(const config::NodeConfig& node, const NodeResources& resources) {
  int threads = 0;
  for (int index = 0; index < WorkerCount(node, resources); ++index) threads += ThreadsOf(node, resources, index);
  return threads;
}

std::vector<Site> SitesOf(int node_index, const config::NodeConfig& node, const NodeResources& resources) {
  const int workers = WorkerCount(node, resources);
  const int64_t memory_bytes = node.memory_bytes.value_or(resources.memory_bytes);
  const double thread_bandwidth = BandwidthOf(node, resources) / TotalThreads(node, resources);
  int64_t numa_bytes = 0;
  for (const NumaResources& numa : resources.numa) numa_bytes += numa.memory_bytes;

  std::vector<Site> sites;
  for (int index = 0; index < workers; ++index) {
    const int threads = ThreadsOf(node, resources, index);
    Site& site = sites.emplace_back(Site{.node = node_index,
                                         .index = index,
                                         .machine = node.IsHere() ? -1 : node_index,
                                         .threads = threads,
                                         .memory_bytes = memory_bytes / workers,
                                         .expert_cache_bytes = CeilDiv(node.expert_cache_bytes.value_or(0), workers),
                                         .disk_bytes_per_second = kAssumedDiskRate / workers,
                                         .speed = AssumedCpuSpeed(threads, thread_bandwidth * threads)});
    if (!resources.gpus.empty()) site.gpu = resources.gpus[index];
    if (!BindsToNumaNodes(resources)) continue;
    site.numa_node = resources.numa[index].index;
    site.memory_bytes =
        static_cast<int64_t>(static_cast<double>(memory_bytes) * Ratio(resources.numa[index].memory_bytes, numa_bytes));
  }
  return sites;
}

void AddGroups(std::span<const Site> sites, size_t size, Layout& layout) {
  for (size_t first = 0; first < sites.size(); first += size) {
    const std::span<const Site> members = sites.subspan(first, std::min(size, sites.size() - first));
    layout.push_back({.members = {members.begin(), members.end()}, .parts = std::vector(members.size(), 1)});
  }
}

// Gives a block the `layers` of its nodes. Each such node must have all its workers in the block.
Status ApplyNodeLayers(const Layout& layout, const config::ClusterConfig& config, StageBlock& block) {
  const int end = block.first_stage + block.stages;
  for (int stage = block.first_stage; stage < end; ++stage) {
    for (const Site& site : layout[stage].members) {
      const config::NodeConfig& node = config.nodes[site.node];
      if (!node.layers) continue;
      if (end < std::ssize(layout) && layout[end].members.front().node == site.node) {
        return Invalid(
            "node '{}' has `layers`, but only some of its workers share a stage with another node; leave `layers` out, "
            "or change `workers` or `workers_per_stage`",
            node.name);
      }
      if (block.layers.value_or(*node.layers) != *node.layers) {
        return Invalid(
            "node '{}' has `layers: {}-{}`, but shares its stage with a node that has {}-{}; give them the same",
            node.name, node.layers->begin, node.layers->end - 1, block.layers->begin, block.layers->end - 1);
      }
      block.layers = node.layers;
    }
  }
  return OkStatus();
}

Status CheckLayers(const Layout& layout, std::span<const StageBlock> blocks, const config::ClusterConfig& config,
                   int layer_count) {
  int fixed_end = 0;    // where the last block that has `layers` ends
  int free_stages = 0;  // the stages in the blocks after that one
  const auto check_gap = [&](int next_begin, const std::string& next) -> Status {
    const int gap = next_begin - fixed_end;
    if (gap < 0) {
      return Invalid(
          "{} starts at layer {}, but layers up to {} belong to the nodes before it; list the nodes in "
          "the order of their layers, with no overlap",
          next, next_begin, fixed_end - 1);
    }
    if (gap > 0 && free_stages == 0) {
      return Invalid("no node holds layers {}-{}, before {}; add them to a node's `layers`", fixed_end, next_begin - 1,
                     next);
    }
    if (gap >= free_stages) return OkStatus();
    return Invalid(
        "{} stages have only {} layers to share before {}, and each needs one; use fewer workers, or raise "
        "`workers_per_stage`",
        free_stages, gap, next);
  };
  for (const StageBlock& block : blocks) {
    if (!block.layers) {
      free_stages += block.stages;
      continue;
    }
    const std::string place =
        fmt::format("node '{}'", config.nodes[layout[block.first_stage].members.front().node].name);
    if (block.layers->end > layer_count) {
      return Invalid("{}: `layers` ends at {}, but the model's layers are 0-{}", place, block.layers->end - 1,
                     layer_count - 1);
    }
    if (block.layers->size() < block.stages) {
      return Invalid("{}: {} stages have only {} layers to share, and each needs one; use fewer workers", place,
                     block.stages, block.layers->size());
    }
    RETURN_IF_ERROR(check_gap(block.layers->begin, place));
    fixed_end = block.layers->end;
    free_stages = 0;
  }
  return check_gap(layer_count, "the end of the model");
}

}  // namespace

int ThreadsOf(const config::NodeConfig& node, const NodeResources& resources, int index) {
  if (node.threads) return *node.threads;
  if (BindsToNumaNodes(resources)) return resources.numa[index].cores;
  return std::max(1, (resources.cores > 0 ? resources.cores : kAssumedCores) / WorkerCount(node, resources));
}

double BandwidthOf(const config::NodeConfig& node, const NodeResources& resources) {
  return node.bytes_per_second ? static_cast<double>(*node.bytes_per_second)
                               : AssumedBandwidth(TotalThreads(node, resources));
}

Layout LayOut(const config::ClusterConfig& config, std::span<const NodeResources> resources,
              std::optional<int> group_size) {
  Layout layout;
  std::vector<Site> all;
  for (int i = 0; i < std::ssize(resources); ++i) {
    const std::vector<Site> sites = SitesOf(i, config.nodes[i], resources[i]);
    all.insert(all.end(), sites.begin(), sites.end());
    if (group_size) continue;
    const int workers = static_cast<int>(sites.size());
    const bool grouped = !config.nodes[i].workers && BindsToNumaNodes(resources[i]);
    AddGroups(sites, grouped ? CeilDiv(workers, CeilDiv(workers, kMaxGroupSize)) : 1, layout);
  }
  if (group_size) AddGroups(all, *group_size, layout);
  return layout;
}

StatusOr<std::vector<StageBlock>> StageBlocksOf(const Layout& layout, const config::ClusterConfig& config,
                                                int layer_count) {
  std::vector<StageBlock> blocks;
  for (int stage = 0; stage < std::ssize(layout); ++stage) {
    const bool on_same_node = stage > 0 && layout[stage - 1].members.front().node == layout[stage].members.back().node;
    if (!on_same_node) blocks.push_back({stage});
    ++blocks.back().stages;
  }
  for (StageBlock& block : blocks) RETURN_IF_ERROR(ApplyNodeLayers(layout, config, block));
  RETURN_IF_ERROR(CheckLayers(layout, blocks, config, layer_count));
  return blocks;
}

}  // namespace caravan::plan
