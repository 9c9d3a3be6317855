// Runs the loop of a segment that has one.
#pragma once

#include <functional>

#include "kernels/device.h"
#include "proto/step.h"

namespace caravan::worker {

class LoopRunner {
 public:
  using Listener = std::function<bool(std::span<const ScoredToken>)>;  // as StepPeers::drawn

  explicit LoopRunner(kernels::Device& device) : device_(device) {}

  // The device runs the loop if it can, and otherwise this thread does. `forward` is as in DecodeLoop. The result has
  // the draws only if there is no `listener`.
  StatusOr<proto::SegmentResult> Run(const proto::Segment& segment, std::function<kernels::Rows()> forward,
                                     const Listener& listener);

  // The device's, with the counts of loops.
  DeviceUse use() const;

 private:
  Status RunOnHost(const kernels::DecodeLoop& loop);

  kernels::Device& device_;
  DeviceUse counts_;
};

}  // namespace caravan::worker
