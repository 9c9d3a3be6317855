// Finds the slowest link between nodes whose workers could share a stage. It does no I/O.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <optional>

#include "base/net/link_speed.h"
#include "base/status.h"
#include "coordinator/plan/plan.h"

namespace caravan::coordinator {

// Links are measured one at a time, so that they do not slow each other.
class LinkSurvey {
 public:
  // The ranks of the workers at the two ends of a link.
  using Pair = std::array<size_t, 2>;

  explicit LinkSurvey(const plan::Plan& plan);

  // The pair that should measure its link now, or nothing once all links are measured.
  std::optional<Pair> current() const { return pairs_.empty() ? std::nullopt : std::optional(pairs_.front()); }

  // Records a worker's measurement of that link, and returns whether both ends have now reported. It refuses a
  // measurement that was not asked for.
  StatusOr<bool> Record(size_t rank, const LinkSpeed& speed);

  // The longest latency and the lowest rate, or the defaults if there was no link to measure.
  LinkSpeed slowest() const { return slowest_.value_or(LinkSpeed{}); }

 private:
  std::deque<Pair> pairs_;
  std::optional<size_t> first_to_report_;
  std::optional<LinkSpeed> slowest_;
};

}  // namespace caravan::coordinator
