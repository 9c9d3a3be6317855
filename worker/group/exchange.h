// The collective operations of a group, which is tensor and expert parallel: all-reduce and gather.
#pragma once

#include <cstddef>
#include <span>

#include "base/status.h"

namespace caravan::worker {

// One member's end of the group, for one epoch. All members must make the same calls with the same sizes in the same
// order, each from one thread; a mismatch is an error. A call blocks until this member has its result. Calls allocate
// nothing, whatever their size. Values are in host memory.
//
// A call fails with kUnavailable when a member is gone or has called Abort. The values are then unspecified, and every
// later call fails at once, so it is enough to check the last Status of a step.
class Exchange {
 public:
  enum class Audience { kAll, kLeader };

  virtual ~Exchange() = default;

  virtual int member() const = 0;
  virtual int size() const = 0;

  // All-reduce: replaces each value with ((v0 + v1) + v2) + ..., where vi is member i's. All members get the same bits,
  // whatever the transport and however many values the call has.
  virtual Status Add(std::span<float> values) = 0;

  // All-gather, or a gather to the leader. `whole` is the members' pieces in order, and member i's piece has counts[i]
  // values, which may be 0. The caller fills in its own piece, and the members of `audience` receive the others.
  virtual Status Gather(std::span<float> whole, std::span<const size_t> counts, Audience audience) = 0;

  // Makes the current call and all later ones fail, on every member. Any thread may call it. A member calls it when a
  // step fails, so that the others stop waiting.
  virtual void Abort() = 0;
};

}  // namespace caravan::worker
