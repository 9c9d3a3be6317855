#include "coordinator/members/plans/link_survey.h"

#include <algorithm>

namespace caravan::coordinator {

// A group's members have consecutive ranks, so only nodes that are close in the plan can share one. The link between
// two such nodes is measured by the last worker of the one and the first worker of the other.
LinkSurvey::LinkSurvey(const plan::Plan& plan) {
  const auto starts_node = [&](size_t i) { return plan.workers[i].node != plan.workers[i - 1].node; };
  for (size_t low = 0; low + 1 < plan.workers.size(); ++low) {
    if (!starts_node(low + 1)) continue;
    for (size_t high = low + 1; high < std::min(plan.workers.size(), low + kMaxGroupSize); ++high) {
      if (starts_node(high)) pairs_.push_back({low, high});
    }
  }
}

StatusOr<bool> LinkSurvey::Record(size_t rank, const LinkSpeed& speed) {
  if (pairs_.empty() || std::ranges::count(pairs_.front(), rank) == 0 || first_to_report_ == rank) {
    return Invalid("it measured a link unasked");
  }
  const LinkSpeed before = slowest_.value_or(speed);
  slowest_ = {std::max(before.latency_seconds, speed.latency_seconds),
              std::min(before.bytes_per_second, speed.bytes_per_second)};
  if (!first_to_report_) {
    first_to_report_ = rank;
    return false;
  }
  first_to_report_.reset();
  pairs_.pop_front();
  return true;
}

}  // namespace caravan::coordinator
