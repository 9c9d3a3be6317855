// The coordinator role: admits a plan's workers, has them load and link, and runs requests on them.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "base/address.h"
#include "base/status.h"
#include "coordinator/cluster_config.h"
#include "coordinator/engine.h"
#include "coordinator/link_survey.h"
#include "coordinator/plan.h"
#include "coordinator/reception.h"
#include "coordinator/roster.h"
#include "proto/credentials.h"

namespace caravan {

struct CoordinatorOptions {
  Patience patience;
  int max_waiting = 1024;     // requests beyond those that the plan lets run at once
  Replanner replan;           // if set, it is called on the coordinator's thread once every worker has joined
  Engine* drafter = nullptr;  // serves the draft model, and must outlive the coordinator
};

// Thread-safe. It has one thread of its own, on which it also calls listeners.
class Coordinator : public Engine {
 public:
  // Takes over the port of `reception`, which opened `checkpoint`, and returns without waiting for workers.
  // `plan` was made from `config` and `checkpoint`. Workers open their node's `model`, or else the checkpoint's first
  // file. Keeps no reference to its arguments.
  static std::unique_ptr<Coordinator> Start(Reception reception, const ClusterConfig& config,
                                            const Checkpoint& checkpoint, const Plan& plan,
                                            const CoordinatorOptions& options = {});

  // Stops, and waits a moment for the workers to hear of it.
  ~Coordinator() override = default;

  // Where workers dial.
  virtual const Address& address() const = 0;

  // True once the cluster is ready, and false if `timeout` passes first. Once it stops, the reason: kCancelled if it
  // was asked to, or kUnavailable with the name of a worker that was lost, or did not join, load or link.
  // Once ready, it outlasts the loss of a `launch: external` worker, and recovers if another takes its place.
  virtual StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) = 0;

  // Fails every request with `reason`, or as unavailable if that is success, and tells the workers to exit. Does not
  // wait.
  virtual void Stop(const Status& reason) = 0;

  // Hands each piece of every worker's calibration tallies to `take`, on the calling thread, and returns when all have
  // come, `take` has failed or a worker is lost. Call it while no request runs.
  virtual Status CollectTallies(const std::function<Status(std::string_view piece)>& take) = 0;
};

}  // namespace caravan
