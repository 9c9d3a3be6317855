// Constrained decoding: which tokens a sequence may generate next, such as those that keep it valid under a JSON
// schema.
#pragma once

#include <memory>

#include "base/inference/token_mask.h"

namespace caravan::coordinator {

// The state of the constraint at one position of the output. It is immutable, so rejecting draft tokens needs no
// rollback. Thread-safe.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Returns the state after `token`, or null if that token is not allowed here. It takes microseconds.
  virtual std::shared_ptr<const Constraint> After(TokenId token) const = 0;

  // Whether every token is known to be allowed, so that no mask is needed. It costs nothing, and may err towards false.
  virtual bool IsFree() const = 0;

  // Returns the tokens that may come next, as a mask over the model's whole vocabulary. At least one is allowed, and a
  // stop token only where the output may end. The first call for a state may take milliseconds.
  virtual std::shared_ptr<const TokenMask> Allowed() const = 0;
};

}  // namespace caravan::coordinator
