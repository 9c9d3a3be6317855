// cuBLASLt's block-scaled product. The library is opened when it is first wanted, so that a machine may lack it.
#pragma once

#include <array>
#include <memory>

#include "kernels/cuda/gpu/block_scaled.h"
#include "kernels/cuda/runtime.h"

namespace caravan::kernels::cuda {

// The address of one of the library's functions. The emulator has its own.
StatusOr<void*> FindCublasFunction(const char* name);

class Cublas {
 public:
  using Algorithm = std::array<uint64_t, 8>;

  // For this thread's current GPU.
  static StatusOr<std::unique_ptr<Cublas>> Open();

  virtual ~Cublas() = default;

  // Returns the fastest algorithm for these shapes that does not use split-K.
  virtual StatusOr<Algorithm> Choose(const ScaledRows& weights, const ScaledRows& inputs) = 0;

  // sums[i][w] = inputs[i] . weights[w]. Everything is aligned to 256 bytes.
  virtual Status Multiply(const Algorithm& algorithm, const ScaledRows& weights, const ScaledRows& inputs, float* sums,
                          cudaStream_t stream) = 0;
};

}  // namespace caravan::kernels::cuda
