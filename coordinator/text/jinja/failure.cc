#include "coordinator/text/jinja/failure.h"

namespace caravan::jinja {
namespace {

// Seconds of work, and room for tens of thousands of messages.
constexpr size_t kMaxSteps = 40'000'000;

thread_local size_t steps_left = 0;

}  // namespace

void ResetBudget() { steps_left = kMaxSteps; }

void Spend(size_t steps) {
  if (steps > steps_left) Fail("takes more than {} steps", kMaxSteps);
  steps_left -= steps;
}

Nesting::Nesting(int& depth, int limit) : depth_(depth) {
  if (depth_ == limit) Fail("nested more than {} deep", limit);
  ++depth_;
}

}  // namespace caravan::jinja
