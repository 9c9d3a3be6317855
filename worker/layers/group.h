// The collective operations of the forward pass in a tensor-parallel group. For a lone worker, whose partial result is
// already the whole, they do nothing.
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

// After a failure, calls do nothing and status() returns the first error, so layers can be written without checks.
class Group {
 public:
  // No exchange has more than `largest_floats`.
  Group(kernels::Device& device, GroupShare share, int64_t largest_floats);

  bool alone() const { return share_.size() == 1; }
  bool is_leader() const { return share_.member == 0; }
  const Status& status() const { return status_; }

  // Fails unless `exchange` belongs to this member. Rows pass through `direct` if it is given, and otherwise through
  // host memory. Both must stay valid for the whole step.
  Status BeginStep(Exchange* exchange, DeviceExchange* direct = nullptr);

  // Waits for the device, and returns the first failure there or in an exchange.
  Status Synchronize();

  // Each member adds its partial result to `sum` between these two calls. All members must start with the same `sum`,
  // and all end with the total. If `sum` holds only the member's partial result, call AllReduce() alone.
  void PrepareAllReduce(kernels::Rows sum);
  void AllReduce(kernels::Rows sum);

  // Each member writes its own columns of these results between the two calls, and then all members have all columns.
  // Without GroupShare::shard_all, every member computes all columns, and the calls do nothing.
  void PrepareAllGather(std::initializer_list<kernels::Rows> results);
  void AllGather(std::initializer_list<kernels::Rows> results);

  // Sends the other members' columns of `rows` to the leader. `columns` has one entry for each member.
  void GatherToLeader(kernels::Rows rows, std::span<const model::Slice> columns);

  // Copies some rows of an all-gathered result to the host. The span is valid until the next call.
  std::span<const float> ReadToHost(kernels::Rows rows);

  // Returns the sorted union of all members' `own`, whose numbers must be below `limit`.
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
