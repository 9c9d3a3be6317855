// What a sequence may say next, such as whatever keeps it valid under a schema.
#pragma once

#include <memory>

#include "base/inference/token_mask.h"

namespace caravan {

// An immutable point in an output, so a draft can be followed and forgotten. Thread-safe.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // The point after `token`, or null if it is not allowed here. Takes microseconds.
  virtual std::shared_ptr<const Constraint> After(TokenId token) const = 0;

  // Whether Allowed() is known, at no cost, to leave out nothing.
  virtual bool IsFree() const = 0;

  // The tokens that may come next, of the model's whole vocabulary; never none. A stop token is among them only where
  // the output may end. The first call for a point may take milliseconds.
  virtual std::shared_ptr<const TokenMask> Allowed() const = 0;
};

}  // namespace caravan
