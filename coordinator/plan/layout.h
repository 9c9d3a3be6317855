// A cluster's workers, and the stages that they form, before any has layers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/plan/cost/speed.h"
#include "coordinator/plan/plan.h"

namespace caravan {

// A worker, and what it has to work with.
struct Site {
  int node = 0;     // in ClusterConfig::nodes
  int index = 0;    // among that node's workers
  int machine = 0;  // the same for workers that share one
  int threads = 1;
  int64_t memory_bytes = 0;        // its due of the node's; the node's other workers may use what it does not
  int64_t expert_cache_bytes = 0;  // 0 for none
  double disk_bytes_per_second = 0;
  std::optional<int> numa_node;
  std::optional<GpuResources> gpu;
  NodeSpeed speed;  // of its cores; assumed, so that a plan does not vary with a probe
};

struct SiteGroup {
  std::vector<Site> members;
  std::vector<int> parts;  // as in GroupShare
  bool divide_all = true;  // likewise

  int size() const { return static_cast<int>(members.size()); }
  GroupShare Share(int member) const { return {member, parts, divide_all, size() > 1 && divide_all && !HasGpu()}; }
  bool SpansNodes() const { return members.front().node != members.back().node; }
  bool HasGpu() const {
    return std::ranges::any_of(members, [](const Site& site) { return site.gpu.has_value(); });
  }
};

// A group for each stage, in pipeline order.
using Layout = std::vector<SiteGroup>;

// The threads of one of the node's workers.
int ThreadsOf(const NodeConfig& node, const NodeResources& resources, int index);

// The node's `memory_bandwidth`, stated or assumed.
double BandwidthOf(const NodeConfig& node, const NodeResources& resources);

// Consecutive workers form groups of `group_size`, and the last group takes what is left. Without one, only automatic
// NUMA workers form groups. All parts are equal.
Layout LayOut(const ClusterConfig& config, std::span<const NodeResources> resources, std::optional<int> group_size);

// Stages that draw on the same memory: those that lie within one node, or else a single one.
struct Block {
  int first_stage = 0;
  int stages = 0;
  std::optional<LayerRange> layers;  // if its nodes state them
};

// Fails unless some cut gives every stage a layer and honours every node's `layers`.
StatusOr<std::vector<Block>> BlocksOf(const Layout& layout, const ClusterConfig& config, int layer_count);

}  // namespace caravan
