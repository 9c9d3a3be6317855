// The forward pass's side of a group: it puts the members' parts of a result together. For a lone worker, whose part is
// the whole, every call does nothing.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "base/inference/stage_spec.h"
#include "kernels/cpu/memory.h"
#include "kernels/device.h"
#include "model/slice.h"

namespace caravan::worker {

class DeviceExchange;
class Exchange;

// After a failure, calls do nothing and status() tells the first cause, so layers can be written without checks.
class Group {
 public:
  // No exchange has more than `largest_floats`.
  Group(kernels::Device& device, GroupShare share, int64_t largest_floats);

  bool alone() const { return share_.size() == 1; }
  bool leads() const { return share_.member == 0; }
  const Status& status() const { return status_; }

  // Fails unless `exchange` is this member's. Rows pass through `direct`, if there is one, and otherwise through the
  // host. Both must last through the step.
  Status BeginStep(Exchange* exchange, DeviceExchange* direct = nullptr);

  // Waits for the device, and returns the first failure there or in an exchange.
  Status Synchronize();

  // All members hold the same `sum`, and each adds its terms between these two calls. Then all hold the total.
  void BeginSum(kernels::Rows sum);
  void EndSum(kernels::Rows sum);

  // Each member writes its own columns of these results between the two calls, and then all hold all of them. Without
  // GroupShare::divide_all, all columns are every member's own.
  void BeginJoin(std::initializer_list<kernels::Rows> results);
  void EndJoin(std::initializer_list<kernels::Rows> results);

  // Brings the leader the other members' columns of `rows`. `columns` has each member's.
  void Collect(kernels::Rows rows, std::span<const model::Slice> columns);

  // The values of some rows of a result that was joined, on the host until the next call.
  std::span<const float> Fetch(kernels::Rows rows);

  // The numbers below `limit` that any member has in `own`, ascending.
  std::vector<int> Union(std::vector<int> own, size_t limit);

 private:
  void Add(std::initializer_list<kernels::Rows> parts);
  std::span<float> Staging(size_t floats) const;

  kernels::Device& device_;
  GroupShare share_;
  int64_t largest_floats_;
  kernels::cpu::Memory staging_;
  std::vector<size_t> counts_;
  Exchange* exchange_ = nullptr;
  DeviceExchange* direct_ = nullptr;
  Status status_;
};

}  // namespace caravan::worker
