// What a scheduler is told when an epoch ends.
#pragma once

#include <optional>
#include <string>

namespace caravan {

// Something that a request in the steps in flight may have caused.
struct Fault {
  enum class Kind {
    kDeath,       // a worker has exited, or is stuck in a step
    kFailedStep,  // it lives, and could not compute a step
  };

  Kind kind = Kind::kDeath;
  int stage = 0;
  std::string message;  // names the worker, and goes to a request that is failed for it
};

// With neither of these, a link broke or a worker was cut off, and only the steps in flight are lost.
struct Loss {
  std::optional<int> stage;  // one of whose workers no longer has its pages and slots
  std::optional<Fault> fault;
};

}  // namespace caravan
