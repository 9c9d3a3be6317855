// Products of MXFP8 weights and prefill rows on Blackwell's block-scaled tensor cores, through cuBLASLt.
//
// Weights are stored only once, in tiles. One *panel* of their rows at a time is copied to scratch in the library's
// layout. Each shape has one algorithm for any number of tokens, and uses it only after it has passed a check.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "kernels/cuda/product/cublas.h"
#include "kernels/cuda/uploader.h"

namespace caravan::kernels::cuda {

class BlockScaled {
 public:
  // out = weights * in, by the plain kernel.
  using Plain = std::function<void(const Rows& in, const GpuMatrices& weights, const Rows& out)>;

  BlockScaled(Gpu& gpu, Memory& scratch) : gpu_(gpu), scratch_(scratch) {}

  // Chooses and checks an algorithm for weights of this shape, once for each shape. The queue must have no failure.
  void SelectAlgorithm(const GpuMatrices& weights, const Plain& plain);

  bool Supports(const GpuMatrices& weights) const;

  void Run(const Rows& in, const GpuMatrices& weights, Epilogue epilogue, Activation activation, const Rows& out);

 private:
  struct Method {
    int panel_rows = 0;
    Cublas::Algorithm algorithm{};
  };
  struct Operands {
    ScaledRows weights, inputs;
    float* sums;
  };

  Operands ReserveOperands(int panel_rows, int cols, int tokens);
  StatusOr<Method> Find(const GpuMatrices& weights, const Plain& plain);
  Status Verify(const Method& method, const GpuMatrices& panel, const Plain& plain);
  void Run(const Method& method, const Rows& in, const GpuMatrices& weights, Epilogue epilogue, Activation activation,
           const Rows& out);

  Gpu& gpu_;
  Memory& scratch_;
  std::unique_ptr<Cublas> cublas_;
  bool library_missing_ = false;                                  // cuBLASLt could not be opened
  std::map<std::pair<int, int>, std::optional<Method>> methods_;  // by rows and columns
};

}  // namespace caravan::kernels::cuda
