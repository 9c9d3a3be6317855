// Products of MXFP8 weights and bulk rows on Blackwell's block-scaled tensor cores, through cuBLASLt.
//
// Weights are held once, in tiles. A *panel* of their rows at a time is laid out in scratch as the library wants it.
// Each shape has one algorithm, whatever the number of tokens, and is served only if that has passed a check.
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
  using Plain = std::function<void(const Rows& in, const Placed& weights, const Rows& out)>;

  BlockScaled(Gpu& gpu, Memory& scratch) : gpu_(gpu), scratch_(scratch) {}

  // Decides whether weights of this shape are served, unless that is known. The queue must have no failure.
  void Consider(const Placed& weights, const Plain& plain);

  bool Serves(const Placed& weights) const;

  void Run(const Rows& in, const Placed& weights, Ending ending, Activation activation, const Rows& out);

 private:
  struct Method {
    int panel_rows = 0;
    Cublas::Algorithm algorithm{};
  };
  struct Operands {
    ScaledRows weights, inputs;
    float* sums;
  };

  Operands Hold(int panel_rows, int cols, int tokens);
  StatusOr<Method> Find(const Placed& weights, const Plain& plain);
  Status Verify(const Method& method, const Placed& panel, const Plain& plain);
  void Run(const Method& method, const Rows& in, const Placed& weights, Ending ending, Activation activation,
           const Rows& out);

  Gpu& gpu_;
  Memory& scratch_;
  std::unique_ptr<Cublas> cublas_;
  bool absent_ = false;                                           // the library is
  std::map<std::pair<int, int>, std::optional<Method>> methods_;  // by rows and columns
};

}  // namespace caravan::kernels::cuda
