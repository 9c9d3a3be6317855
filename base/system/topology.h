// How a machine's CPUs and memory are arranged.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace caravan {

struct NumaNode {
  int index = 0;  // as the kernel numbers them
  int64_t memory_bytes = 0;
  std::vector<int> cpus;  // the CPUs for which this is the nearest memory, ascending

  bool operator==(const NumaNode&) const = default;
};

struct Topology {
  std::vector<std::vector<int>> cores;  // the CPUs of each physical core; adjacent cores share caches
  std::vector<NumaNode> numa_nodes;     // only nodes with CPUs, so no CXL memory; ordered by socket
  int64_t memory_bytes = 0;             // summed over all NUMA nodes, with or without CPUs; 0 if unknown
};

// Returns the topology of `cpus`, which must be sorted, and of the NUMA nodes that the process's cgroup allows. If
// `description` or $HWLOC_SYNTHETIC holds a synthetic topology in hwloc's syntax, that replaces the real machine.
Topology ReadTopology(std::span<const int> cpus, const std::string& description = "");

}  // namespace caravan
