// How the interpreter gives up. A Failure unwinds to Template, which makes a Status of it.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <stdexcept>
#include <utility>

namespace caravan::jinja {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(fmt::format(format, std::forward<Args>(args)...));
}

// Each thread has a budget for one parse or one run, and spending more fails. A step is about the work of evaluating
// one name, which is also that of copying a few dozen bytes.
void ResetBudget(size_t steps);
void Spend(size_t steps);
inline void SpendOnBytes(size_t bytes) { Spend(1 + bytes / 64); }

// One level of a recursion, for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace caravan::jinja
