// Finds the slowest link between nodes whose workers could share a stage. Pure.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <optional>

#include "base/net/link_speed.h"
#include "base/status.h"
#include "coordinator/plan/plan.h"

namespace caravan {

// Links are measured one at a time, so that they do not slow each other.
class LinkSurvey {
 public:
  // Indices into the plan's workers.
  using Pair = std::array<size_t, 2>;

  explicit LinkSurvey(const Plan& plan);

  // The pair that is to measure its link now, or nothing when all have.
  std::optional<Pair> current() const { return pairs_.empty() ? std::nullopt : std::optional(pairs_.front()); }

  // Takes a worker's measure of that link, and says whether it was the second. Refuses one that was not asked for.
  StatusOr<bool> Record(size_t worker, const LinkSpeed& speed);

  // The longest latency and the lowest rate, or the defaults if there was no link to measure.
  LinkSpeed slowest() const { return slowest_.value_or(LinkSpeed{}); }

 private:
  std::deque<Pair> pairs_;
  std::optional<size_t> first_to_report_;
  std::optional<LinkSpeed> slowest_;
};

}  // namespace caravan
