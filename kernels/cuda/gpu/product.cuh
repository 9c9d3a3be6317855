// What the GEMV and GEMM kernels share: addressing a tile, and the epilogue.
#pragma once

#include "kernels/cuda/gpu/common.cuh"
#include "kernels/cuda/gpu/product.h"
#include "kernels/cuda/gpu/tiling.h"

namespace caravan::kernels::cuda {

CARAVAN_DEVICE const Target& TargetOf(const Product& p, int strip) {
  int index = 0;
#pragma unroll
  for (int i = 1; i < kMaxTargets; ++i) index += i < p.target_count && strip >= p.targets[i].first_strip;
  return p.targets[index];
}

template <class F>
CARAVAN_DEVICE const std::byte* TileAddress(const Product& p, int matrix, int strip, bool up, int tile) {
  constexpr int64_t kBytes = Tiling(F::kLayout).bytes;
  const Target& target = TargetOf(p, strip);
  return (up ? p.up : target.weights) + matrix * p.matrix_bytes +
         ((strip - target.first_strip) * p.tiles + tile) * kBytes;
}

CARAVAN_DEVICE float SoftCap(float x, float cap) { return cap * tanhf(__fdividef(x, cap)); }

CARAVAN_DEVICE float Activate(const Activation& activation, float gate, float up) {
  switch (activation.kind) {
    case Activation::Kind::kSilu:
      return gate * Sigmoid(gate) * up;
    case Activation::Kind::kSitu:
      return SoftCap(gate, activation.gate_cap) * Sigmoid(gate) * SoftCap(up, activation.up_cap);
  }
  return NAN;  // nvcc does not check that a switch is complete, so a forgotten kind must show in the logits
}

static __device__ __noinline__ float4 Activate(Activation activation, float4 gate, float4 up) {
  return {Activate(activation, gate.x, up.x), Activate(activation, gate.y, up.y), Activate(activation, gate.z, up.z),
          Activate(activation, gate.w, up.w)};
}

// Applies the epilogue to four consecutive rows of a strip. `sums(0)` is the product with the weights, and `sums(1)`
// the product with `up`.
CARAVAN_DEVICE void QuadEpilogue(const Product& p, int strip, int quad, int out_row, int head, auto sums) {
  const Target& target = TargetOf(p, strip);
  const int row = (strip - target.first_strip) * kStripRows + 4 * quad;
  float* out = target.out.At(out_row, head);
  float4 result = sums(0);
  if (p.epilogue == Epilogue::kAdd) return AddQuad(out, row, target.rows, result);
  if (p.epilogue != Epilogue::kStore) {
    result = Activate(p.activation, result, p.epilogue == Epilogue::kGated ? sums(1) : LoadQuad(out, row, target.rows));
  }
  StoreQuad(out, row, target.rows, result);
}

}  // namespace caravan::kernels::cuda
