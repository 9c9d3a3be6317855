// Locks memory against being paged out, and counts major page faults. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace caravan {

// Keeps pages locked in memory until it is destroyed, which must happen before they are unmapped.
class MemoryLock {
 public:
  MemoryLock() = default;
  MemoryLock(const MemoryLock&) = delete;
  MemoryLock& operator=(const MemoryLock&) = delete;
  ~MemoryLock() { Unlock(); }

  // Locks the resident pages of `regions` now, and the others when they are first touched. `counted_bytes` is the part
  // that is in use, which LockedBytes reports. Locks nothing if the system does not permit that much. Call it once.
  void Lock(std::vector<std::span<const std::byte>> regions, int64_t counted_bytes);

 private:
  void Unlock();

  std::vector<std::span<const std::byte>> regions_;
  int64_t counted_bytes_ = 0;
};

// Returns the sum of `counted_bytes` over this process's locks.
int64_t LockedBytes();

// Returns how often this process has had to wait for a page from disk since it started.
int64_t MajorFaults();

}  // namespace caravan
