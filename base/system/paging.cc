#include "base/system/paging.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "base/log.h"
#include "base/status.h"

namespace caravan {
namespace {

std::atomic<int64_t> locked_bytes = 0;

}  // namespace

void MemoryLock::Lock(std::vector<std::span<const std::byte>> regions, int64_t counted_bytes) {
  if (rlimit limit{}; getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
  }
  regions_ = std::move(regions);
  for (const std::span<const std::byte> region : regions_) {
    if (mlock2(region.data(), region.size(), MLOCK_ONFAULT) == 0) continue;
    Log(LogLevel::kDebug, "{}", Message(SystemError("the weights are not locked in memory")));
    Unlock();
    return;
  }
  locked_bytes += counted_bytes_ = counted_bytes;
}

void MemoryLock::Unlock() {
  // Sanitizers replace munlock(), but not mlock2(), with a function that does nothing.
  for (const std::span<const std::byte> region : std::exchange(regions_, {})) {
    syscall(SYS_munlock, region.data(), region.size());
  }
  locked_bytes -= std::exchange(counted_bytes_, 0);
}

int64_t LockedBytes() { return locked_bytes; }

int64_t MajorFaults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

}  // namespace caravan
