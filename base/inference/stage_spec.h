// What one worker is asked to hold. The planner sizes it and the worker loads it from the same value.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/inference/types.h"

namespace caravan {

inline constexpr int kMostMembers = 8;

// A worker's place in the group that serves its stage. A lone worker is a group of one.
struct GroupShare {
  int member = 0;             // member 0 leads: it samples, and speaks for the stage
  std::vector<int> parts{1};  // each member holds its part of their sum, of the experts, heads and dense matrices
  // Also divides the narrow matrices whose whole results every member needs, such as routers, for two more exchanges in
  // a layer. Otherwise each member has all of those, which is quicker over slow links.
  bool divide_all = true;
  // With `divide_all`, for members that are all on CPUs. Each holds the whole of a small shared expert, and those that
  // have fewer of a generated token's routed experts compute more of it.
  bool even_out = false;

  int size() const { return static_cast<int>(parts.size()); }
  bool operator==(const GroupShare&) const = default;
};

// Where a worker keeps its part of the prompt cache across restarts.
struct DiskCacheSpec {
  std::string folder;  // empty for nowhere
  int64_t bytes = 0;
};

// A worker's part of the prompt cache, in its `cache_dir`.
struct DiskUse {
  int64_t held_bytes = 0;
  int64_t read_bytes = 0;
  int64_t written_bytes = 0;
};

struct StageSpec {
  LayerRange layers;
  Precision precision = Precision::kFast;
  KvType kv_type = KvType::kF16;
  DeviceKind device = DeviceKind::kCpu;
  int threads = 1;
  int pages = 0;        // the pool that all sequences share
  int slots = 1;        // recurrent states: one for each sequence that may run at once, and the snapshots
  int step_tokens = 0;  // the most tokens in one step
  GpuShare gpu;
  bool gpu_loop = false;           // a GPU that holds the whole model decodes several tokens in one launch
  bool nccl = false;               // `gpu_link: nccl`: activations pass between two GPUs over NCCL
  bool read_weights = false;       // `load: read`: weights are read into the worker's own memory, not mapped
  int64_t expert_cache_bytes = 0;  // if not 0, routed experts are read on demand into this much memory
  std::string dense_type;          // if not empty, the format that always-active matrices are converted to
  GroupShare share;
  std::optional<int> numa_node;  // where its pages belong, as the kernel numbers nodes
  DiskCacheSpec disk_cache;
  bool calibrate = false;  // it tallies the inputs of its matrices, for an importance matrix
};

}  // namespace caravan
