// What the scheduler is told when an epoch ends.
#pragma once

#include <optional>
#include <string>

namespace caravan::schedule {

// A failure that one of the requests in the in-flight steps may have caused.
struct Fault {
  enum class Kind {
    kDeath,       // a worker exited, or hangs in a step
    kFailedStep,  // a worker is alive, but could not compute a step
  };

  Kind kind = Kind::kDeath;
  int stage = 0;
  std::string message;  // names the worker; a request that is failed for causing the fault gets it in its error
};

// The in-flight steps are always lost. With neither field set nothing else is, as when a connection broke.
struct Loss {
  std::optional<int> stage;  // a stage in which a worker has lost its pages and slots
  std::optional<Fault> fault;
};

}  // namespace caravan::schedule
