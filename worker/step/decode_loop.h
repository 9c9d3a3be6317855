// Runs a segment's decode loop (Segment::loop).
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
  // the sampled tokens only if there is no `listener`.
  StatusOr<proto::SegmentResult> Run(const proto::Segment& segment, std::function<kernels::Rows()> forward,
                                     const Listener& listener);

  // Returns the device's counters, with those of the decode loops filled in.
  DeviceUse use() const;

 private:
  Status RunOnHost(const kernels::DecodeLoop& loop);

  kernels::Device& device_;
  DeviceUse counts_;
};

}  // namespace caravan::worker
