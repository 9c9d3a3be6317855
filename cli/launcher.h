// The worker processes of a cluster's local nodes.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/machine.h"
#include "base/process.h"
#include "base/status.h"
#include "coordinator/cluster_config.h"
#include "coordinator/plan.h"

namespace caravan {

// Destroying it kills the workers that still run, and so does the end of the thread that started them. Not thread-safe.
class Launcher {
 public:
  // Refuses a cluster that reaches beyond this machine.
  static Status CheckLocal(const ClusterConfig& config);

  // Starts `caravan worker` for each worker of a `launch: local` node.
  Status Start(const ClusterConfig& config, const Plan& plan, const Machine& machine, const Address& coordinator,
               const std::filesystem::path& credentials);

  // Fails, with its name and its own last words, once any worker has ended.
  Status Check();

  // Gives the workers this long to end by themselves, and kills the rest. Fails as Check does if one failed.
  Status Finish(std::chrono::milliseconds patience);

 private:
  struct Worker {
    std::string name;
    Process process;

    Status Ended(const Exit& exit) const;
  };

  std::vector<Worker> workers_;
};

}  // namespace caravan
