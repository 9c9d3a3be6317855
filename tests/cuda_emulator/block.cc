#include "tests/cuda_emulator/block.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"

// swapcontext() would make a system call at each of billions of switches.
extern "C" void CaravanSwitchStack(void** save, void* resume);
asm(R"(.pushsection .text
CaravanSwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.popsection)");

namespace caravan::emulator {
namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr int kSavedRegisters = 6;
constexpr size_t kPageBytes = 4096;
constexpr size_t kStackBytes = 32768 + 64;  // so that the stacks' tops fall in different cache sets
constexpr size_t kMaxSharedBytes = 256 << 10;

enum class State { kReady, kAtWarp, kAtBlock, kDone };

struct Copy {
  void* shared;
  const void* global;
  int group;
};

struct Thread {
  void* stack;
  State state;
  int exchanges, groups;
  std::vector<Copy> copies;
};

std::array<Thread, kMaxThreads> threads;
// Double-buffered, since a lane may write again before the others have read.
std::array<std::array<LaneValue, kMaxThreads>, 2> lane_values;
void* scheduler_stack;
const std::function<void()>* body;
std::span<std::byte> shared_memory;
bool votes, outcome;
std::map<void*, std::span<std::byte>> mappings;

void Yield(State state) {
  Thread& thread = threads[threadIdx.x];
  thread.state = state;
  CaravanSwitchStack(&thread.stack, scheduler_stack);
}

void Enter() {
  (*body)();
  Yield(State::kDone);
}

// Runs a warp until each of its lanes is at the block's barrier, or done.
void RunWarp(unsigned first) {
  const std::span lanes = std::span(threads).subspan(first, kWarp);
  for (;;) {
    for (threadIdx.x = first; threadIdx.x < first + kWarp; ++threadIdx.x) {
      if (threads[threadIdx.x].state == State::kReady) CaravanSwitchStack(&scheduler_stack, threads[threadIdx.x].stack);
    }
    const auto met = std::ranges::count(lanes, State::kAtWarp, &Thread::state);
    if (met == 0) return;
    CARAVAN_CHECK(met == kWarp);
    for (Thread& lane : lanes) lane.state = State::kReady;
  }
}

}  // namespace

std::byte* AllocateGuarded(size_t bytes) {
  const size_t usable = RoundUp(bytes, kPageBytes);
  void* mapped = mmap(nullptr, usable + kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CARAVAN_CHECK(mapped != MAP_FAILED && mprotect(mapped, usable, PROT_READ | PROT_WRITE) == 0);
  std::byte* data = static_cast<std::byte*>(mapped) + usable - bytes;
  mappings[data] = {static_cast<std::byte*>(mapped), usable + kPageBytes};
  std::memset(data, 0xff, bytes);
  return data;
}

void FreeGuarded(void* data) {
  const std::span<std::byte> mapped = mappings.extract(data).mapped();
  munmap(mapped.data(), mapped.size());
}

void RunBlock(const std::function<void()>& kernel, size_t shared_bytes) {
  static std::vector<std::byte> stacks(kMaxThreads * kStackBytes);
  static const std::span<std::byte> all_shared(AllocateGuarded(kMaxSharedBytes), kMaxSharedBytes);
  body = &kernel;
  shared_memory = all_shared.last(RoundUp(shared_bytes, 16));
  std::ranges::fill(shared_memory, std::byte{0xff});
  const std::span block = std::span(threads).first(blockDim.x);
  for (std::byte* top = stacks.data(); Thread & thread : block) {
    void** const entry = reinterpret_cast<void**>(top += kStackBytes) - 2;
    *entry = reinterpret_cast<void*>(Enter);
    thread = {entry - kSavedRegisters};
  }
  for (bool waiting = true; waiting;) {
    for (unsigned first = 0; first < blockDim.x; first += kWarp)
      RunWarp(blockIdx.x % 2 == 0 ? first : blockDim.x - kWarp - first);
    outcome = std::exchange(votes, false);
    waiting = false;
    for (Thread& thread : block) {
      if (thread.state != State::kAtBlock) continue;
      thread.state = State::kReady;
      waiting = true;
    }
  }
}

std::byte* SharedMemory() { return shared_memory.data(); }

void SyncWarp() { Yield(State::kAtWarp); }

bool SyncBlock(bool vote) {
  votes = votes || vote;
  Yield(State::kAtBlock);
  return outcome;
}

const LaneValue* Exchange(const void* value, size_t bytes) {
  LaneValue* const own = &lane_values[++threads[threadIdx.x].exchanges % 2][threadIdx.x];
  std::memcpy(own, value, bytes);
  SyncWarp();
  return own - threadIdx.x % kWarp;
}

void StartCopy(void* shared, const void* global) {
  CARAVAN_CHECK((reinterpret_cast<uintptr_t>(shared) | reinterpret_cast<uintptr_t>(global)) % 16 == 0);
  std::memset(shared, 0xff, 16);
  threads[threadIdx.x].copies.push_back({shared, global, threads[threadIdx.x].groups});
}

void CommitCopies() { ++threads[threadIdx.x].groups; }

void AwaitCopies(int pending) {
  Thread& thread = threads[threadIdx.x];
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.groups - pending) return false;
    copy.global != nullptr ? std::memcpy(copy.shared, copy.global, 16) : std::memset(copy.shared, 0, 16);
    return true;
  });
}

}  // namespace caravan::emulator
