#include "base/system/machine.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "base/ratio.h"

namespace caravan {
namespace {

namespace fs = std::filesystem;

// The kernel, the coordinator and whatever else runs here need room too.
int64_t SystemReserve(int64_t memory_bytes) { return std::min<int64_t>(memory_bytes / 16, 8'000'000'000); }

// Returns the file's `index`th word if it is a positive number. In cgroup files, "max" and -1 both mean no limit.
std::optional<int64_t> ReadPositive(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= index; ++i) file >> value;
  return file && value > 0 ? std::optional(value) : std::nullopt;
}

template <class T>
void Tighten(std::optional<T>& limit, std::optional<T> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

std::optional<double> Cores(std::optional<int64_t> quota, std::optional<int64_t> period) {
  if (!quota || !period) return std::nullopt;
  return Ratio(*quota, *period);
}

void TightenBy(const fs::path& group, CgroupLimits& limits) {
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    Tighten(limits.memory_bytes, ReadPositive(group / name));
  }
  Tighten(limits.cores, Cores(ReadPositive(group / "cpu.max"), ReadPositive(group / "cpu.max", 1)));
  Tighten(limits.cores, Cores(ReadPositive(group / "cpu.cfs_quota_us"), ReadPositive(group / "cpu.cfs_period_us")));
}

}  // namespace

Machine ProbeMachine() {
  const CgroupLimits limits = ReadCgroupLimits();
  Topology topology = ReadTopology(AllowedCpus());
  int64_t memory = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  if (topology.memory_bytes > 0) memory = std::min(memory, topology.memory_bytes);
  memory = std::min(memory, limits.memory_bytes.value_or(memory));
  Machine machine{.total_bytes = memory,
                  .memory_bytes = memory - SystemReserve(memory),
                  .cores = std::move(topology.cores),
                  .numa_nodes = std::move(topology.numa_nodes)};
  const auto cores = static_cast<double>(machine.cores.size());
  machine.usable_cores = std::max(1, static_cast<int>(std::min(cores, limits.cores.value_or(cores))));
  return machine;
}

CgroupLimits ReadCgroupLimits(const fs::path& membership, const fs::path& mount) {
  CgroupLimits limits;
  std::ifstream file(membership);
  for (std::string line; std::getline(file, line);) {
    // A line is "ID:CONTROLLERS:PATH". Cgroup v1 mounts each hierarchy under its controllers' names; v2 leaves that
    // field empty.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    fs::path group = mount / fields[1];
    TightenBy(group, limits);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) TightenBy(group /= part, limits);
  }
  return limits;
}

int64_t ResidentBytes(pid_t pid) {
  return ReadPositive(fmt::format("/proc/{}/statm", pid), 1).value_or(0) * sysconf(_SC_PAGESIZE);
}

std::vector<int> AllowedCpus() {
  cpu_set_t set;
  CARAVAN_CHECK(sched_getaffinity(0, sizeof(set), &set) == 0);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

Status PinThread(std::span<const int> cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof(set), &set) == 0) return OkStatus();
  return SystemError(fmt::format("cannot run on CPUs {}", fmt::join(cpus, ",")));
}

}  // namespace caravan
