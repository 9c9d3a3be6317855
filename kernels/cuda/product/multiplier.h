// Launches products with weights, and the norms that feed them.
#pragma once

#include <span>

#include "kernels/cuda/gpu/product.h"
#include "kernels/cuda/product/block_scaled.h"
#include "kernels/cuda/uploader.h"

namespace caravan::kernels::cuda {

struct Factor {
  const Placed* weights = nullptr;
  Heads out;
};

// Which experts a product's rows go through. See Product.
struct Dispatch {
  Phase phase = Phase::kDecode;
  int pairs_per_input = 1;
  const float* choices = nullptr;  // for a single decode token, in place of `pairs` and `tasks`
  int pair_count = 0;
  const int* pairs = nullptr;
  const ExpertTask* tasks = nullptr;
  int task_count = 0;
  int task_width = 0;  // from TaskWidth()
  Region region;       // holds all of these
};

struct Job {
  Heads in;
  std::span<const Factor> factors;
  Ending ending = Ending::kStore;
  const Placed* up = nullptr;  // for Ending::kGated, with one factor
  Activation activation;
  const Dispatch* dispatch = nullptr;
};

class Multiplier {
 public:
  // `scratch` is free during every product without a dispatch.
  Multiplier(Gpu& gpu, Memory& scratch) : queue_(gpu.queue), staged_(gpu), partials_(gpu), scaled_(gpu, scratch) {}

  // Looks for a quicker way to multiply bulk rows by a single matrix that has just been placed.
  void Consider(const Placed& weights);

  // Products with the output gain by this: a batch finds it staged, and a single token need not wait for it.
  void Normalize(const Heads& in, const float* gain, int gain_stride, float epsilon, const Heads& out);

  void Run(const Job& job);

  // Whether these weights can take a single token by `Dispatch::choices` alone.
  bool TakesChoices(const Placed& weights) const;

  // The most pairs in a task, where experts get about `typical` each.
  int TaskWidth(const Placed& weights, int typical, Phase phase) const;

 private:
  void RunBulk(const Job& job, int first, int count);
  void RunPhase(const Job& job, int first, int count, Phase phase);
  void RunFloats(Product p, const Heads& in, Access access, const Dispatch* dispatch);
  bool RunVector(Product p, const Format& format, const Heads& in, Access access, const Dispatch* dispatch);
  void RunBatch(Product p, const Format& format, const Heads& in, Access access, const Dispatch* dispatch, Phase phase);
  Region Stage(const Heads& in, Product& p);
  uint32_t* HoldStaged(const Heads& heads);

  Queue& queue_;
  Memory staged_, partials_;
  BlockScaled scaled_;

  Heads staged_rows_;
  Watch& staged_watch_ = queue_.NewWatch();

  Rows norm_in_, norm_out_;
  InputNorm norm_;
  Watch& norm_watch_ = queue_.NewWatch();
};

}  // namespace caravan::kernels::cuda
