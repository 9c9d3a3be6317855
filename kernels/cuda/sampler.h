#pragma once

#include "kernels/cuda/gpu/sampling.h"
#include "kernels/cuda/memory.h"
#include "kernels/device.h"

namespace caravan::kernels::cuda {

// Device::Sample(), with the same tokens as the CPU's sampler. Only the results leave the GPU.
class Sampler {
 public:
  explicit Sampler(Gpu& gpu) : queue_(gpu.queue), settings_(gpu), states_(gpu), adjusted_(gpu) {}

  StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(const Rows& logits, std::span<const Draw> draws);

  // The members below are the stages of Sample(), for a decode loop that prepares once and samples many times.

  // A plan is valid until the next call of Prepare(). Its pointers are to GPU memory.
  struct Plan {
    std::vector<DrawSettings> settings;
    int top_count = 0;     // of all the rows
    bool adjusts = false;  // some logits have a bias, penalty or mask
    DrawSettings* settings_on_gpu = nullptr;
    LogitBias* biases = nullptr;
    SeenToken* seen = nullptr;
    uint32_t* masks = nullptr;
  };

  // The draws must have passed CheckDraw(). The last draw's list of seen tokens gets room for `spare_seen` more.
  Plan Prepare(std::span<const Draw> draws, int vocabulary, int spare_seen = 0);
  void Launch(const Plan& plan, const Rows& logits, DrawResult* results, TokenLogprob* top);
  static StatusOr<ScoredToken> Report(const DrawResult& result, std::span<const TokenLogprob> top);

 private:
  Queue& queue_;
  Memory settings_, states_, adjusted_;
};

}  // namespace caravan::kernels::cuda
