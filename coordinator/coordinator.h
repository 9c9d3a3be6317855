// The coordinator role: admits a plan's workers, has them load and link, and runs requests on them.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "base/net/address.h"
#include "base/status.h"
#include "coordinator/config/cluster_config.h"
#include "coordinator/engine.h"
#include "coordinator/members/crew.h"
#include "coordinator/members/patience.h"
#include "coordinator/members/reception.h"
#include "coordinator/plan/plan.h"
#include "proto/security/credentials.h"

namespace caravan {

struct CoordinatorOptions {
  Patience patience;
  int max_waiting = 1024;     // requests beyond those that the plan lets run at once
  Engine* drafter = nullptr;  // serves the draft model, and must outlive the coordinator

  // Must outlive the coordinator. Without one the plan never changes, and the loss of a worker that is not external
  // stops the cluster.
  Crew* crew = nullptr;
  bool recovers = true;  // otherwise the loss of any worker stops the cluster

  // With a crew: the workers measure the links between nodes before they load, and the first plan is made again.
  bool weigh_links = false;
};

// Thread-safe. It has one thread of its own, on which it also calls listeners.
class Coordinator : public Engine {
 public:
  // Takes over the port of `reception`, which opened `checkpoint`, and returns without waiting for workers.
  // `plan` was made from `config` and `checkpoint`. Workers open their node's `model`, or else the checkpoint's first
  // file. Keeps no reference to its arguments. With a crew, `plan` may have no workers, and must have none if there is
  // a pool: it is then made once each external node has told of its machine, and the pools' members have stopped
  // arriving and can hold the model.
  static std::unique_ptr<Coordinator> Start(Reception reception, const ClusterConfig& config,
                                            const Checkpoint& checkpoint, const Plan& plan,
                                            const CoordinatorOptions& options = {});

  // Stops, and waits a moment for the workers to hear of it.
  ~Coordinator() override = default;

  // Where workers dial.
  virtual const Address& address() const = 0;

  // True once the cluster is ready, and false if `timeout` passes first. Once it stops, the reason: kCancelled if it
  // was asked to, or kUnavailable with the name of a worker that was lost, or did not join, load or link.
  // Once it has been ready, no loss stops a cluster that has a crew.
  virtual StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) = 0;

  // Fails every request with `reason`, or as unavailable if that is success, and tells the workers to exit. Does not
  // wait.
  virtual void Stop(const Status& reason) = 0;

  // The same, but the external workers keep their weights and wait for the next coordinator.
  virtual void StepDown(const Status& reason) = 0;

  // Gives a node that many workers, and returns once the new plan serves. On failure the old one is kept:
  // kInvalidArgument if there is no such node or the model would not fit, and kUnavailable if the change failed on its
  // way or the cluster stopped. Changes wait for each other. External workers that are left over stand by.
  virtual Status Scale(const std::string& node, int workers) = 0;
  Status Drain(const std::string& node) { return Scale(node, 0); }

  // Hands each piece of every worker's calibration tallies to `take`, on the calling thread, and returns when all have
  // come, `take` has failed or a worker is lost. Call it while no request runs.
  virtual Status CollectTallies(const std::function<Status(std::string_view piece)>& take) = 0;
};

}  // namespace caravan
