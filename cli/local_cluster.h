// A whole cluster on this machine: the coordinator and its HTTP API in this process, and a process for each worker.
#pragma once

#include <memory>
#include <string>

#include "base/status.h"
#include "coordinator/cluster_config.h"
#include "coordinator/plan.h"

namespace caravan {

// Destroying it stops the cluster and waits for its workers. They also end if this process is killed.
class LocalCluster {
 public:
  // Returns once the cluster serves, having shown its progress on standard error. A taken port or a plan that does not
  // fit fails before any weight is read. Ctrl-C or SIGTERM meanwhile gives kCancelled.
  // Set config.listen.port to 0 for a private cluster on any free port.
  static StatusOr<std::unique_ptr<LocalCluster>> Start(const ClusterConfig& config);

  virtual ~LocalCluster() = default;

  // Such as "http://127.0.0.1:8080".
  virtual std::string Url() const = 0;

  virtual const Plan& plan() const = 0;

  // Why the cluster has stopped serving, if it has. It explains a failed request better than the request can.
  virtual Status Health() = 0;

  // Serves until Ctrl-C, SIGTERM or `caravan down`, which are successes, or until the cluster fails.
  virtual Status Serve() = 0;
};

}  // namespace caravan
