// Runs the worker processes of one node, on this machine or over ssh.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"

namespace caravan::cli {

// No method blocks. The destructor kills the workers and waits for them. They also die when the thread that calls Poll
// ends, however it ends. Not thread-safe.
class Host {
 public:
  struct StartRequest {
    int64_t id = 0;
    std::string worker;                    // its name
    std::vector<std::string> arguments;    // after the program's own name
    std::vector<std::string> environment;  // as in Process::Options
    std::string input;                     // for its standard input
  };

  struct ExitNotice {
    int64_t id = 0;       // of its StartRequest
    std::string message;  // complete, with the worker's name and its own error
  };

  virtual ~Host() = default;

  // Kills any earlier process of that name. The new one starts once the old has released its memory and ports.
  virtual void Start(StartRequest request) = 0;

  virtual void Kill(const std::string& worker) = 0;

  // Starts the requested processes, and reports those that have exited or could not start. Call it many times a second.
  virtual std::vector<ExitNotice> Poll() = 0;

  // Kills every worker without waiting, so that several hosts can shut down in parallel. Only the destructor may
  // follow.
  virtual void Close() = 0;
};

StatusOr<std::unique_ptr<Host>> MakeLocalHost();

// Holds one ssh session with `caravan keeper` on the node. If the session breaks or falls silent, all its workers
// count as exited. The next Start opens a new session, whose workers do not wait for the old ones to be gone.
std::unique_ptr<Host> MakeRemoteHost(const config::NodeConfig& node);

// Runs `caravan keeper`, the other end of that session, on standard input and output. It drives a local host until the
// input ends or falls silent. All sessions of one remote host have the same `name`, and each kills the one before it.
Status KeepWorkers(const std::string& name);

}  // namespace caravan::cli
