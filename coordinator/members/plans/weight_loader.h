// Tells workers which layers to download, load and release, so that no machine ever has to hold two plans at once.
#pragma once

#include <cstdint>
#include <optional>

#include "base/status.h"
#include "coordinator/deployment.h"
#include "coordinator/members/plans/assignment.h"
#include "proto/transport/transport.h"

namespace caravan::coordinator {

// A LoadOrder or FetchOrder that a worker could not carry out.
struct LoadFailure {
  uint64_t digest = 0;
  Status reason;
};

// Whether every worker of `next` has its files, and those that may load while `current` serves have loaded.
bool IsPrepared(const WorkerRegistry& registry, const Assignment& current, const Assignment& next);

class WeightLoader {
 public:
  WeightLoader(const Deployment& deployment, proto::Transport& transport, WorkerRegistry& registry)
      : deployment_(deployment), transport_(transport), registry_(registry) {}

  // Sends whatever orders are due for `current`, and for the preparation of `next` if that is not null. It never
  // repeats an order, so it may be called at any time.
  void Reconcile(const Assignment& current, const Assignment* next);

  // These record a worker's answer, and return its failure if it has one. They ignore answers to superseded orders.
  static std::optional<LoadFailure> OnFetchReport(WorkerRecord& worker, const proto::FetchReport& report);
  static std::optional<LoadFailure> OnLoadReport(WorkerRecord& worker, const proto::LoadReport& report);

 private:
  proto::LoadOrder OrderFor(const Assignment& assignment, const WorkerId& id);
  void Unload(WorkerRecord& worker);
  void Load(WorkerRecord& worker, const Assignment& assignment);
  void Fetch(WorkerRecord& worker, const Assignment& assignment);

  const Deployment& deployment_;
  proto::Transport& transport_;
  WorkerRegistry& registry_;
  uint64_t tickets_ = 0;
};

}  // namespace caravan::coordinator
