// Runs a CUDA thread block on one host thread. Each CUDA thread is a coroutine that yields at every barrier and warp
// collective.
//
// To expose mistakes, shared memory starts as NaN and ends at a guard page, an asynchronous copy lands only when it is
// awaited, and a warp runs as far ahead of the others as barriers let it: the first in even blocks, the last in odd
// ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct ThreadCoordinates {
  unsigned x, y, z;
};
inline ThreadCoordinates threadIdx, blockIdx, blockDim, gridDim;

namespace caravan::emulator {

// Filled with NaN, and followed at once by a page that cannot be touched.
std::byte* AllocateGuarded(size_t bytes);
void FreeGuarded(void* data);

// At `blockIdx`, with `blockDim.x` threads.
void RunBlock(const std::function<void()>& kernel, size_t shared_bytes);

// The rest is for the threads.

std::byte* SharedMemory();

void SyncWarp();
bool SyncBlock(bool vote);  // whether any thread voted yes

struct alignas(16) LaneValue {
  uint32_t words[8];
};

// Synchronizes the warp, and returns the value that each of its lanes passed.
const LaneValue* Exchange(const void* value, size_t bytes);

void StartCopy(void* shared, const void* global);  // 16 bytes; zeros if `global` is null
void CommitCopies();
void AwaitCopies(int pending);

}  // namespace caravan::emulator
