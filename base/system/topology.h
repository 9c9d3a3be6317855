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
  std::vector<int> cpus;  // those to which its memory is the nearest, ascending

  bool operator==(const NumaNode&) const = default;
};

struct Topology {
  std::vector<std::vector<int>> cores;  // the CPUs of each physical core; neighbours share caches
  std::vector<NumaNode> numa_nodes;     // none without CPUs, so not those of CXL memory; neighbours share a socket
  int64_t memory_bytes = 0;             // of all NUMA nodes, with CPUs or without; 0 if the system does not say
};

// Of `cpus`, which ascend, and of the NUMA nodes that the process's cgroup allows. A description in the syntax of
// hwloc's synthetic topologies stands in for this machine, as does one in $HWLOC_SYNTHETIC.
Topology ReadTopology(std::span<const int> cpus, const std::string& description = "");

}  // namespace caravan
