// Device::Loop(). One token's launches are the body of a conditional WHILE node, and the last of them does what the
// host would do between steps. The host only polls pinned memory, for the tokens.
#pragma once

#include "kernels/cuda/gpu/loop.h"
#include "kernels/cuda/mixers.h"
#include "kernels/cuda/sampler.h"

namespace caravan::kernels::cuda {

class Looper {
 public:
  Looper(Gpu& gpu, Mixers& mixers, Sampler& sampler)
      : queue_(gpu.queue), mixers_(mixers), sampler_(sampler), state_(gpu), draw_(gpu) {}

  StatusOr<bool> Run(const DecodeLoop& loop);

  // Where the GPU has the token to embed, while a loop is being recorded. Otherwise null.
  const TokenId* token() const { return token_; }

 private:
  // Each of these fills its part of `args`.
  void UploadState(const DecodeLoop& loop, AdvanceArgs& args);
  Status ReserveOutputs(int draws, int top_count, AdvanceArgs& args);

  void PollResults(const DecodeLoop& loop, const AdvanceArgs& args, int top_count);

  Queue& queue_;
  Mixers& mixers_;
  Sampler& sampler_;
  Memory state_, draw_;
  const TokenId* token_ = nullptr;
  PinnedMemory host_results_;
  int64_t host_results_bytes_ = 0;
  bool warned_ = false;
};

}  // namespace caravan::kernels::cuda
