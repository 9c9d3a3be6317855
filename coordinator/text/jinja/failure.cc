#include "coordinator/text/jinja/failure.h"

namespace caravan::text::jinja {
namespace {

thread_local size_t budget = 0;
thread_local size_t steps_left = 0;

}  // namespace

void ResetBudget(size_t steps) { steps_left = budget = steps; }

void Spend(size_t steps) {
  if (steps > steps_left) Fail("takes more than {} steps", budget);
  steps_left -= steps;
}

DepthGuard::DepthGuard(int& depth, int limit) : depth_(depth) {
  if (depth_ == limit) Fail("nested more than {} deep", limit);
  ++depth_;
}

}  // namespace caravan::text::jinja
