// Keeping memory from being paged out, and telling whether it was. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace caravan {

// Keeps pages in memory while it lives. It must end before they are unmapped.
class MemoryLock {
 public:
  MemoryLock() = default;
  MemoryLock(const MemoryLock&) = delete;
  MemoryLock& operator=(const MemoryLock&) = delete;
  ~MemoryLock() { Unlock(); }

  // Locks the pages of `regions` that are in memory, and the others as they come in; `held_bytes` of them matter. Where
  // the system does not permit that much, locks nothing. Called once.
  void Lock(std::vector<std::span<const std::byte>> regions, int64_t held_bytes);

 private:
  void Unlock();

  std::vector<std::span<const std::byte>> regions_;
  int64_t held_bytes_ = 0;
};

// The `held_bytes` of this process's locks.
int64_t LockedBytes();

// How often this process has had to wait for a page from disk, since it started.
int64_t MajorFaults();

}  // namespace caravan
