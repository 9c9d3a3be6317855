#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace caravan::kernels::cpu {

// Waits until done(value) holds for an atomic int. It spins for about as long as the gaps within a step last, yielding
// the core now and then, and then sleeps until notified.
void Await(const auto& word, const auto& done) {
  constexpr auto kSpinTime = std::chrono::microseconds(200);
  constexpr int kSpinsPerYield = 128;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int spins = 1;; ++spins) {
    const int value = word.load(std::memory_order_acquire);
    if (done(value)) return;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (spins % kSpinsPerYield != 0) continue;
    if (std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    } else {
      word.wait(value);
    }
  }
}

}  // namespace caravan::kernels::cpu
