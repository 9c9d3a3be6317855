// The worker processes of one node.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"

namespace caravan {

// Only destroying it waits: for its workers, which it kills. They also end with the thread that polls it, in whatever
// way that ends. Not thread-safe.
class Host {
 public:
  struct Order {
    int64_t id = 0;
    std::string worker;                    // its name
    std::vector<std::string> arguments;    // after the program's own name
    std::vector<std::string> environment;  // as in Process::Options
    std::string input;
  };

  struct Ending {
    int64_t id = 0;   // of its order
    std::string how;  // a whole message
  };

  virtual ~Host() = default;

  // An earlier process of that name is killed, and this one starts when it has given back its memory and ports.
  virtual void Start(Order order) = 0;

  virtual void Kill(const std::string& worker) = 0;

  // Carries out the orders, and returns the processes that have ended or could not start. Call it many times a second.
  virtual std::vector<Ending> Poll() = 0;

  // Kills every worker, so that several hosts can do that at once. It may only be destroyed afterwards.
  virtual void Close() = 0;
};

StatusOr<std::unique_ptr<Host>> MakeLocalHost();

// Holds one ssh session with `caravan keeper` on the node. If that breaks or falls silent, all its workers count as
// ended, and the next Start opens another, whose workers do not wait for those of the last to be gone.
std::unique_ptr<Host> MakeRemoteHost(const NodeConfig& node);

// The other end of that session, on standard input and output. It runs a local host until the input ends or falls
// silent. `name` is the same for all the sessions of one remote host, and each does away with the one before it.
Status KeepWorkers(const std::string& name);

}  // namespace caravan
