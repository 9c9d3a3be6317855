// A group's collective operations on values that stay in device memory.
#pragma once

#include <span>

#include "base/status.h"
#include "kernels/rows.h"
#include "model/slice.h"

namespace caravan::worker {

// One member's end of the group, for one epoch. All members must make the same calls with the same shapes in the same
// order. A call is enqueued in order with the device's other operations, and waits neither for them nor for the other
// members.
class DeviceExchange {
 public:
  virtual ~DeviceExchange() = default;

  // An all-reduce that gives the same bits as Exchange::Add.
  virtual Status Add(std::span<const kernels::Rows> parts) = 0;

  // Gathers the other members' columns of `rows` to the leader. columns[i] is member i's.
  virtual Status Collect(kernels::Rows rows, std::span<const model::Slice> columns) = 0;
};

}  // namespace caravan::worker
