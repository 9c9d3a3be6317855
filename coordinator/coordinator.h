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
#include "coordinator/members/cluster_listener.h"
#include "coordinator/members/launcher.h"
#include "coordinator/members/timeouts.h"
#include "coordinator/plan/plan.h"
#include "proto/security/credentials.h"

namespace caravan::coordinator {

struct CoordinatorOptions {
  Timeouts timeouts;
  int max_waiting = 1024;     // how many requests may queue, beyond those that run
  Engine* drafter = nullptr;  // serves the draft model, and must outlive the coordinator

  // The launcher must outlive the coordinator. Without one the plan never changes, and the loss of a worker that is not
  // external stops the cluster.
  Launcher* launcher = nullptr;
  bool recovers = true;  // otherwise the loss of any worker stops the cluster

  // Has the workers measure the links between nodes before they load, and then makes the first plan again with those
  // speeds. It needs a launcher.
  bool measure_links = false;
};

// Thread-safe. It has one thread of its own, on which it also calls listeners.
class Coordinator : public Engine {
 public:
  // Takes over the port of `listener`, which opened `checkpoint`, and returns without waiting for workers.
  // `plan` was made from `config` and `checkpoint`. Workers open their node's `model`, or else the checkpoint's first
  // file. The coordinator keeps no reference to the arguments.
  //
  // With a launcher, `plan` may be empty, and it must be if there is a pool. The plan is then made once each external
  // node has described its machine, and the pools' members have stopped joining and can hold the model.
  static std::unique_ptr<Coordinator> Start(ClusterListener listener, const config::ClusterConfig& config,
                                            const model::Checkpoint& checkpoint, const plan::Plan& plan,
                                            const CoordinatorOptions& options = {});

  // Stops the cluster, and waits a moment for the workers to disconnect.
  ~Coordinator() override = default;

  // The address that workers dial.
  virtual const Address& address() const = 0;

  // Returns true once the cluster is ready, and false if `timeout` passes first. If the cluster stops, it returns why:
  // kCancelled if it was asked to, or kUnavailable with the name of a worker that was lost or did not join, load or
  // link. No loss stops a cluster that has been ready, if it has a launcher and `recovers`.
  virtual StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) = 0;

  // Fails every request with `reason`, or as unavailable if that is success, and tells the workers to exit. It does not
  // wait for them.
  virtual void Stop(const Status& reason) = 0;

  // Works as Stop does, but the external workers keep their weights and wait for the next coordinator.
  virtual void StepDown(const Status& reason) = 0;

  // Gives a node that many workers, and returns once the new plan serves. On failure the old one is kept:
  // kInvalidArgument if there is no such node or the model would not fit, and kUnavailable if the rescale failed or
  // the cluster stopped. Rescales run one at a time. External workers that are left over stand by.
  virtual Status Scale(const std::string& node, int workers) = 0;
  Status Drain(const std::string& node) { return Scale(node, 0); }

  // Hands each piece of every worker's calibration statistics to `take`, on the calling thread, and returns when all
  // have come, `take` has failed or a worker is lost. Call it while no request runs.
  virtual Status CollectStats(const std::function<Status(std::string_view piece)>& take) = 0;
};

}  // namespace caravan::coordinator
