// How the members of a group put their partial results together.
#pragma once

#include <cstddef>
#include <span>

#include "base/status.h"

namespace caravan {

// One member's end, for one epoch. All members make the same calls with the same sizes in the same order, each from one
// thread; a call that differs from a peer's is an error. A call returns when this member has its result, whatever the
// size, and allocates nothing once it has seen the size of the group. Values lie in host memory.
//
// It fails with kUnavailable when a member is gone, or has called Abort. The values are then unspecified, and every
// later call fails at once, so it is enough to look at the last Status of a step.
class Exchange {
 public:
  enum class Audience { kAll, kLeader };

  virtual ~Exchange() = default;

  virtual int member() const = 0;
  virtual int size() const = 0;

  // Replaces each value with ((v0 + v1) + v2) + ..., where vi is member i's. All members get the same bits, whatever
  // the route and however many values the call has.
  virtual Status Add(std::span<float> values) = 0;

  // `whole` is the members' pieces one after another, member i's having counts[i] values, which may be none. The caller
  // has filled its own piece, and the members of the `audience` receive the rest.
  virtual Status Gather(std::span<float> whole, std::span<const size_t> counts, Audience audience) = 0;

  // Makes the call in progress and all later ones fail, here and on the other members. Any thread may call it. Whoever
  // runs a member's steps calls it when one fails, so that the others do not wait.
  virtual void Abort() = 0;
};

}  // namespace caravan
