// The coordinator role: admits a plan's workers, has them load and link, and runs requests on them.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>

#include "base/address.h"
#include "base/status.h"
#include "coordinator/cluster_config.h"
#include "coordinator/engine.h"
#include "coordinator/plan.h"
#include "coordinator/roster.h"
#include "proto/credentials.h"

namespace caravan {

class Checkpoint;

struct CoordinatorOptions {
  std::filesystem::path credentials = DefaultCredentialsFolder();
  Patience patience;
  int max_waiting = 1024;  // requests beyond those that the plan lets run at once
};

// Thread-safe. It has one thread of its own, on which it also calls listeners.
class Coordinator : public Engine {
 public:
  // Listens on config.cluster_listen, publishes the secret for that port, and returns without waiting for workers.
  // `plan` was made from `config` and `checkpoint`. Workers open their node's `model`, or else the checkpoint's first
  // file. Keeps no reference to its arguments.
  static StatusOr<std::unique_ptr<Coordinator>> Start(const ClusterConfig& config, const Checkpoint& checkpoint,
                                                      const Plan& plan, const CoordinatorOptions& options = {});

  // Stops, and waits a moment for the workers to hear of it.
  ~Coordinator() override = default;

  // Where workers dial.
  virtual const Address& address() const = 0;

  // For whatever else admits only the cluster's owner; publish it for its port with a SecretFile.
  virtual const Secret& secret() const = 0;

  // True once the cluster is ready, and false if `timeout` passes first. Once it stops, the reason: kCancelled if it
  // was asked to, or an error that names the worker that did not join, load or link.
  virtual StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) = 0;

  // Fails every request with `reason`, or as unavailable if that is success, and tells the workers to exit. Does not
  // wait. A worker that is lost after the cluster was ready does not stop it: the cluster recovers if one rejoins.
  virtual void Stop(const Status& reason) = 0;
};

}  // namespace caravan
