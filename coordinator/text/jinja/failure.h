// The engine's errors and limits. A Failure is thrown inside the engine, and Template turns it into a Status.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <stdexcept>
#include <utility>

namespace caravan::text::jinja {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(fmt::format(format, std::forward<Args>(args)...));
}

// Each thread has a budget of steps for its current parse or render, and Spend fails once that is used up. A step is
// roughly the work of evaluating one name, or of copying a few dozen bytes.
void ResetBudget(size_t steps);
void Spend(size_t steps);
inline void SpendOnBytes(size_t bytes) { Spend(1 + bytes / 64); }

// Counts one level of recursion in `depth` for as long as it lives, and fails if that would exceed `limit`.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit);
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace caravan::text::jinja
