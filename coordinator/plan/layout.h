// Arranges a cluster's workers into groups, one for each pipeline stage. This comes before any layers are assigned.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/plan/cost/speed.h"
#include "coordinator/plan/plan.h"

namespace caravan::plan {

// One worker's position in the cluster, and its hardware.
struct Site {
  int node = 0;     // an index into ClusterConfig::nodes
  int index = 0;    // among that node's workers
  int machine = 0;  // equal for workers on the same machine
  int threads = 1;
  int64_t memory_bytes = 0;        // its share of the node's RAM; the node's other workers may use what it leaves
  int64_t expert_cache_bytes = 0;  // 0 for none
  double disk_bytes_per_second = 0;
  std::optional<int> numa_node;
  std::optional<GpuResources> gpu;
  NodeSpeed speed;  // an assumed speed of its cores, so that the plan does not vary with a probe
};

// The workers that compute one stage together.
struct SiteGroup {
  std::vector<Site> members;
  std::vector<int> parts;  // see GroupShare::parts
  bool shard_all = true;   // see GroupShare::shard_all

  int size() const { return static_cast<int>(members.size()); }
  GroupShare Share(int member) const { return {member, parts, shard_all, size() > 1 && shard_all && !HasGpu()}; }
  bool SpansNodes() const { return members.front().node != members.back().node; }
  bool HasGpu() const {
    return std::ranges::any_of(members, [](const Site& site) { return site.gpu.has_value(); });
  }
};

// A group for each stage, in pipeline order.
using Layout = std::vector<SiteGroup>;

// Returns the thread count of the node's worker with this index.
int ThreadsOf(const config::NodeConfig& node, const NodeResources& resources, int index);

// Returns the node's `memory_bandwidth` setting, or an assumed value.
double BandwidthOf(const config::NodeConfig& node, const NodeResources& resources);

// Puts consecutive workers into groups of `group_size`; the last group takes those that are left. Without a size, only
// the workers that a node gets by default for its NUMA nodes are grouped. A group's members get equal parts.
Layout LayOut(const config::ClusterConfig& config, std::span<const NodeResources> resources,
              std::optional<int> group_size);

// Consecutive stages that share one node's memory. A stage that spans several nodes is a block of its own.
struct StageBlock {
  int first_stage = 0;
  int stages = 0;
  std::optional<LayerRange> layers;  // set if its nodes have a `layers` setting
};

// Divides a layout into blocks. Fails if no layer split can give every stage a layer and honour every node's `layers`.
StatusOr<std::vector<StageBlock>> StageBlocksOf(const Layout& layout, const config::ClusterConfig& config,
                                                int layer_count);

}  // namespace caravan::plan
