// A plan, and the worker that carries out each part of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/members/launcher.h"
#include "coordinator/members/workers/worker_registry.h"
#include "coordinator/plan/plan.h"

namespace caravan::coordinator {

// A worker's rank is its index in plan.workers, which are in pipeline order.
struct Assignment {
  WorkerSet Workers() const { return {ids.begin(), ids.end()}; }

  std::optional<size_t> RankOf(const WorkerId& id) const;
  bool Has(const WorkerId& id) const { return RankOf(id).has_value(); }

  // The worker must have a part.
  const plan::PlannedWorker& PartOf(const WorkerId& id) const { return plan.workers[RankOf(id).value()]; }

  // The digest of the worker's LoadOrder, or 0 if it has no part.
  uint64_t DigestFor(const WorkerId& id) const;

  // The workers of a stage, in member order. Empty if there is no such stage.
  std::span<const plan::PlannedWorker> Members(int stage) const;

  // Tells a worker which others to connect to. Members on one node share memory. Every worker must be connected.
  proto::LinkOrder LinkOrderFor(size_t rank, const WorkerRegistry& registry, proto::Epoch epoch,
                                uint64_t rendezvous) const;

  NodeInventory inventory;  // what the plan was made for
  plan::Plan plan;
  std::vector<WorkerId> ids;      // by rank
  std::vector<uint64_t> digests;  // by rank
};

}  // namespace caravan::coordinator
