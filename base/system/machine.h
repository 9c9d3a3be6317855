// What this process may use of the machine that it runs on.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "base/status.h"
#include "base/system/topology.h"

namespace caravan {

struct Machine {
  int64_t total_bytes = 0;              // the memory of the allowed NUMA nodes, capped by the cgroup's limit
  int64_t memory_bytes = 0;             // total_bytes minus a reserve for the system
  std::vector<std::vector<int>> cores;  // the allowed CPUs of each physical core; adjacent cores share caches
  int usable_cores = 0;                 // cores.size(), capped by the cgroup's quota; at least 1
  std::vector<NumaNode> numa_nodes;     // as in Topology

  bool operator==(const Machine&) const = default;
};

// Respects the calling thread's affinity and the process's cgroups. Takes a few milliseconds.
Machine ProbeMachine();

// The tightest limits of a process's cgroups and their ancestors, of version 1 or 2.
struct CgroupLimits {
  std::optional<int64_t> memory_bytes;
  std::optional<double> cores;
};
CgroupLimits ReadCgroupLimits(const std::filesystem::path& membership = "/proc/self/cgroup",
                              const std::filesystem::path& mount = "/sys/fs/cgroup");

// Returns a process's resident set size, including mapped files, or 0 if the process has ended.
int64_t ResidentBytes(pid_t pid);

// Returns the CPUs that the calling thread may run on, in ascending order.
std::vector<int> AllowedCpus();

// Confines the calling thread, and the threads and processes that it starts afterwards, to `cpus`.
Status PinThread(std::span<const int> cpus);

}  // namespace caravan
