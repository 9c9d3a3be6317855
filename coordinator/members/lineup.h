// A plan, and who is to carry out each part of it. Pure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/members/crew.h"
#include "coordinator/members/roster.h"
#include "coordinator/plan/plan.h"

namespace caravan {

struct Lineup {
  Team team() const { return {seats.begin(), seats.end()}; }

  // Its place among plan.workers.
  std::optional<size_t> PlaceOf(const SeatId& id) const;
  bool Has(const SeatId& id) const { return PlaceOf(id).has_value(); }

  // Of what the seat is to hold; 0 for nothing.
  uint64_t DigestFor(const SeatId& id) const;

  // In member order. None before the first stage or past the last.
  std::span<const PlannedWorker> Members(int stage) const;

  // Whom a worker is to reach. Members of one node share memory. Every seat must be taken.
  LinkOrder LinkOrderFor(size_t place, const Roster& roster, Epoch epoch, uint64_t meeting) const;

  Muster muster;
  Plan plan;
  std::vector<SeatId> seats;      // one for each of plan.workers
  std::vector<uint64_t> digests;  // likewise
};

}  // namespace caravan
