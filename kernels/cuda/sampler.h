#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/device.h"

namespace caravan::cuda {

// Device::Sample(), with the same tokens as the CPU's sampler. Only the results leave the GPU.
class Sampler {
 public:
  explicit Sampler(Gpu& gpu) : queue_(gpu.queue), settings_(gpu), states_(gpu), adjusted_(gpu) {}

  StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(const Rows& logits, std::span<const Draw> draws);

 private:
  Queue& queue_;
  Memory settings_, states_, adjusted_;
};

}  // namespace caravan::cuda
