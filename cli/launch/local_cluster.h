// A cluster run from this process, which holds the coordinator and its HTTP API and starts the workers, here and over
// ssh. It only waits for the workers of `launch: external` nodes. Call these on the main thread.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"

namespace caravan {
struct FileHeader;
}  // namespace caravan

namespace caravan::coordinator {
class Coordinator;
}  // namespace caravan::coordinator

namespace caravan::cli {

// Destroying it stops the cluster and waits for its workers. They also end if this process is killed.
class LocalCluster {
 public:
  // A cluster for this process's own use, which stops when it loses a worker. Returns once it serves, having shown its
  // progress on standard error.
  // A taken port or a plan that does not fit fails before any weight is read. Ctrl-C or SIGTERM meanwhile gives
  // kCancelled; afterwards the caller handles them. Port 0 in config.listen is any free one.
  // Its plan has a prediction only with `predict`, since the probe takes a moment.
  static StatusOr<std::unique_ptr<LocalCluster>> Start(const config::ClusterConfig& config, bool predict = false);

  virtual ~LocalCluster() = default;

  // Such as "http://127.0.0.1:8080".
  virtual std::string Url() const = 0;

  virtual coordinator::Coordinator& coordinator() = 0;

  // The same as ClusterListener::headers.
  virtual const std::vector<FileHeader>& headers() const = 0;

  // Why the cluster has stopped serving, if it has. It explains a failed request better than the request can.
  virtual Status Health() = 0;
};

// Turns off the prompt cache and speculation, so that a measurement computes every token and sets no memory aside for
// them.
void TurnOffShortcuts(config::ClusterConfig& config);

// Starts a cluster in the same way, and serves until Ctrl-C, SIGTERM or `caravan down`, which are successes. It
// outlasts the loss of workers. This is `caravan up`, and with every node external it is `caravan coordinator`.
Status ServeCluster(const config::ClusterConfig& config, const std::filesystem::path& credentials);

}  // namespace caravan::cli
