// The worker role: joins a cluster, loads the stage that it is given, and runs the steps that reach it.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/net/address.h"
#include "base/status.h"
#include "proto/security/credentials.h"

namespace caravan {

// `caravan worker --join HOST:PORT --node NAME [--index N] [--credentials DIR] [--cpus LIST]`
struct WorkerOptions {
  Address join;              // the coordinator's
  std::string node;          // as the cluster file names it
  std::optional<int> index;  // among the node's workers, from 0; by default the first that is missing
  std::filesystem::path credentials = DefaultCredentialsFolder();
  std::vector<int> cpus;  // the logical processors to run on; by default those that the coordinator gives it
  std::optional<Credentials> given_credentials;  // in place of those in the folder

  // The host that other workers dial, and where it listens. By default as the cluster file says, or else any ports of
  // the address that reaches the coordinator.
  std::string address;
  PortRange ports;

  std::string machine;  // a description of this one, which Crew::PlanFor is given

  // An external worker waits for a coordinator however long it takes, outlives it with its weights loaded, and on
  // SIGTERM asks to be drained first. Any other ends with its connection, and leaves signals as they are.
  bool external = true;
  std::chrono::milliseconds leave_timeout = std::chrono::seconds(60);  // for that draining

  // If not empty, it is rewritten every second with one line, "waiting", "joined", "loading" or "serving", and removed
  // at the end.
  std::filesystem::path health_file;
};

// Takes over the process, which must have no other thread yet. Returns success when the worker is no longer needed or
// has been asked to stop, and an error when it is turned away or cannot load its stage, or, unless it is external, when
// the coordinator cannot be reached or vanishes.
Status RunWorker(const WorkerOptions& options);

}  // namespace caravan
