// How the members of a group put their partial results together without leaving their devices' memory.
#pragma once

#include <span>

#include "base/status.h"
#include "kernels/rows.h"
#include "model/slice.h"

namespace caravan {

// One member's end, for one epoch. All members make the same calls with the same shapes in the same order. A call takes
// its place among the device's operations, and does not wait for them or for the other members.
class DeviceExchange {
 public:
  virtual ~DeviceExchange() = default;

  // Gives the same bits as Exchange::Add.
  virtual Status Add(std::span<const Rows> parts) = 0;

  // Brings the leader the other members' columns of `rows`. `columns` has each member's.
  virtual Status Collect(Rows rows, std::span<const Slice> columns) = 0;
};

}  // namespace caravan
