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

namespace caravan::worker {

// `caravan worker --join HOST:PORT --node NAME [--index N] [--credentials DIR] [--cpus LIST]`
struct WorkerOptions {
  Address join;              // the coordinator's address
  std::string node;          // as the cluster file names it
  std::optional<int> index;  // among the node's workers, from 0; by default the first that is missing
  std::filesystem::path credentials = proto::DefaultCredentialsFolder();
  std::vector<int> cpus;  // the logical processors to run on; by default those that the coordinator gives it
  std::optional<proto::Credentials> given_credentials;  // overrides those in the folder

  // The host that other workers dial, and the ports to listen on. They default to the cluster file's, or else to any
  // free ports on the address that reaches the coordinator.
  std::string address;
  PortRange ports;

  std::string machine;  // this machine's resources, as `caravan probe` prints them

  // An external worker waits for a coordinator indefinitely, outlives it with its weights loaded, and on SIGTERM asks
  // to be drained before it exits. Any other worker exits when its connection closes, and installs no signal handlers.
  bool external = true;
  std::chrono::milliseconds leave_timeout = std::chrono::seconds(60);  // the limit on that drain

  // If not empty, this file is rewritten every second with one line, "waiting", "joined", "loading" or "serving", and
  // is removed on exit.
  std::filesystem::path health_file;
};

// Runs the worker. The process must have no other thread yet. Returns OK when the worker is no longer needed or has
// been asked to stop. Returns an error when it is rejected or cannot load its stage, or, unless it is external, when
// the coordinator cannot be reached or is lost.
Status RunWorker(const WorkerOptions& options);

}  // namespace caravan::worker
