#pragma once

#include <functional>
#include <thread>
#include <vector>

namespace caravan::quantize {

// Calls `work` on this thread and on `threads - 1` others, and returns when all have returned.
inline void OnThreads(int threads, const std::function<void()>& work) {
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work);
  work();
}

}  // namespace caravan::quantize
