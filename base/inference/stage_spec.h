// What one worker is asked to load. The planner computes its memory from the same value that the worker loads from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/inference/types.h"

namespace caravan {

inline constexpr int kMaxGroupSize = 8;

// A worker's shard of the tensor-parallel group that serves its stage. A lone worker is a group of one.
struct GroupShare {
  int member = 0;             // the worker's rank. Member 0 is the leader: it samples, and reports the stage's results
  std::vector<int> parts{1};  // member i has parts[i] / sum(parts) of the experts, heads and dense matrices
  // Also shards the narrow matrices whose whole output every member needs, such as routers, at the cost of two more
  // exchanges in a layer. Otherwise those matrices are replicated, which is faster over slow links.
  bool shard_all = true;
  // Balances the members' load with the shared expert. It needs `shard_all`, and all members must be on CPUs. A small
  // shared expert is replicated, and the members with fewer of a decode token's routed experts compute more of it.
  bool balance_shared_expert = false;

  int size() const { return static_cast<int>(parts.size()); }
  bool operator==(const GroupShare&) const = default;
};

// Where a worker keeps its part of the prompt cache across restarts.
struct DiskCacheSpec {
  std::string folder;  // empty if there is no disk cache
  int64_t bytes = 0;
};

// The size and traffic of a worker's part of the prompt cache, in its `cache_dir`.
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
  int pages = 0;        // the KV cache pages that all sequences share
  int slots = 1;        // recurrent states: one for each sequence that may run at once, and the snapshots
  int step_tokens = 0;  // the most tokens in one step
  GpuShare gpu;
  bool gpu_loop = false;           // a GPU that holds the whole model decodes several tokens in one launch
  bool nccl = false;               // `gpu_link: nccl`: activations pass between two GPUs over NCCL
  bool read_weights = false;       // `load: read`: weights are read into the worker's own memory, not mapped
  int64_t expert_cache_bytes = 0;  // if not 0, routed experts are read on demand into this much memory
  std::string dense_type;          // if not empty, the format that always-active matrices are converted to
  GroupShare share;
  std::optional<int> numa_node;  // the NUMA node for the worker's memory, as the kernel numbers nodes
  DiskCacheSpec disk_cache;
  bool calibrate = false;  // collect statistics of the matrices' inputs, for an importance matrix
};

}  // namespace caravan
