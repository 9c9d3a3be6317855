// Launches products with weights, and the norms that feed them.
#pragma once

#include <span>

#include "kernels/cuda/gpu/product.h"
#include "kernels/cuda/product/block_scaled.h"
#include "kernels/cuda/uploader.h"

namespace caravan::kernels::cuda {

struct Factor {
  const GpuMatrices* weights = nullptr;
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
  Epilogue epilogue = Epilogue::kStore;
  const GpuMatrices* up = nullptr;  // for Epilogue::kGated, with one factor
  Activation activation;
  const Dispatch* dispatch = nullptr;
};

class Multiplier {
 public:
  // `scratch` is free during every product without a dispatch.
  Multiplier(Gpu& gpu, Memory& scratch) : queue_(gpu.queue), staged_(gpu), partials_(gpu), scaled_(gpu, scratch) {}

  // Checks whether prefill can use cuBLASLt for a single matrix that has just been placed.
  void SelectAlgorithm(const GpuMatrices& weights);

  // Runs an RMS norm and prepares for the products that read its output: a GEMM finds it already converted to halves,
  // and a GEMV recomputes the norm instead of waiting for it.
  void Normalize(const Heads& in, const float* gain, int gain_stride, float epsilon, const Heads& out);

  void Run(const Job& job);

  // Whether a single token can run through these experts with `Dispatch::choices`, without sorting its pairs.
  bool TakesChoices(const GpuMatrices& weights) const;

  // The most pairs in a task, where experts get about `typical` each.
  int TaskWidth(const GpuMatrices& weights, int typical, Phase phase) const;

 private:
  void RunPrefill(const Job& job, int first, int count);
  void RunPhase(const Job& job, int first, int count, Phase phase);
  void RunFloats(Product p, const Heads& in, Access access, const Dispatch* dispatch);
  bool RunGemv(Product p, const Format& format, const Heads& in, Access access, const Dispatch* dispatch);
  void RunGemm(Product p, const Format& format, const Heads& in, Access access, const Dispatch* dispatch, Phase phase);
  Region Stage(const Heads& in, Product& p);
  uint32_t* ReserveStaged(const Heads& heads);

  Queue& queue_;
  Memory staged_, partials_;
  BlockScaled scaled_;

  Heads staged_rows_;
  WriteWatch& staged_watch_ = queue_.NewWatch();

  Rows norm_in_, norm_out_;
  InputNorm norm_;
  WriteWatch& norm_watch_ = queue_.NewWatch();
};

}  // namespace caravan::kernels::cuda
