// The worker role: joins a cluster, loads the stage that it is given, and runs the steps that reach it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/address.h"
#include "base/status.h"
#include "proto/credentials.h"

namespace caravan {

// `caravan worker --join HOST:PORT --node NAME [--index N] [--credentials DIR] [--cpus LIST]`
struct WorkerOptions {
  Address join;              // the coordinator's
  std::string node;          // as the cluster file names it
  std::optional<int> index;  // among the node's workers, from 0; by default the first that is missing
  std::filesystem::path credentials = DefaultCredentialsFolder();
  std::vector<int> cpus;  // the logical processors to run on; by default its share of the node's `cpus`, or any
};

// Takes over the process, which must have no other thread yet. Returns success when the coordinator stops the cluster,
// and an error when it cannot be reached, turns the worker away or vanishes, or when the stage cannot be loaded.
Status RunWorker(const WorkerOptions& options);

}  // namespace caravan
