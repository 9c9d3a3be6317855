#include "kernels/cuda/gpu/block_scaled.h"
#include "kernels/cuda/gpu/fp8.cuh"
#include "kernels/cuda/gpu/product.cuh"
#include "kernels/cuda/gpu/rowwise.h"
#include "kernels/formats/fp8.h"

namespace caravan::kernels::cuda {
namespace {

CARAVAN_DEVICE uint8_t& ScaleAt(const ScaledRows& rows, int row, int column) {
  return rows.scales[formats::Mxfp8Tiled::ScaleIndex(row, column / kScaleBlock, rows.columns)];
}

// Copies tiled weights into cuBLASLt's layout. MXFP8 and MXFP8_TILED have the same tiles, already padded with zeros.
__global__ void UntileKernel(const UntileArgs a, LaunchMode mode) {
  constexpr Tiling kTiling(formats::Mxfp8::kLayout);
  constexpr int kRowUnits = kTiling.units / kStripRows;
  static_assert(kTiling.columns == kScaleTileSide && kUntileThreads == 2 * kTiling.units);
  const AwaitedGridDependency dependency(mode);
  const int unit = Thread() / 2;
  const int offset = Thread() % 2 * 16;
  const int row = blockIdx.y * kStripRows + unit / kRowUnits;
  const int column = blockIdx.x * kTiling.columns + unit % kRowUnits * kScaleBlock + offset;
  uint4 values{};
  uint8_t scale = 0;
  if (blockIdx.y < a.strip_count) {
    const std::byte* const tile = a.strips + (int64_t{blockIdx.y} * gridDim.x + blockIdx.x) * kTiling.bytes;
    values = *reinterpret_cast<const uint4*>(tile + kTiling.Place(unit, offset));
    scale = static_cast<uint8_t>(tile[kTiling.scale_plane + unit]);
  }
  *reinterpret_cast<uint4*>(a.out.values + int64_t{row} * a.out.columns + column) = values;
  if (offset == 0) ScaleAt(a.out, row, column) = scale;
}

// Eight lanes quantize a block. Its scale is the least power of two that brings it within E4M3's range, or NaN.
__global__ void QuantizeInputKernel(const QuantizeInputArgs a, LaunchMode mode) {
  constexpr uint32_t kNanScale = 255;
  const AwaitedGridDependency dependency(mode);
  const int column = blockIdx.y * kRowChunk + 4 * Thread();
  if (column >= a.out.columns) return;
  const float4 in = blockIdx.x < a.tokens ? LoadQuad(a.in.At(blockIdx.x), column, a.width) : float4{};
  float rest[4] = {in.x, in.y, in.z, in.w};
  Unroll<kInputTerms>([&](int term) {
    float largest = 0;
    Unroll<4>([&](int i) { largest = fmaxf(largest, rest[i] == rest[i] ? fabsf(rest[i]) : INFINITY); });
    largest = WarpReduce<kScaleBlock / 4>(largest, Larger());
    const uint32_t scale = (__float_as_uint(largest / kLargestFp8) + 0x7fffff) >> 23;
    uint32_t word = 0;
    if (scale != 0 && scale != kNanScale) {
      Unroll<4>([&](int i) {
        const uint32_t code = ToFp8(rest[i] * __uint_as_float((254 - scale) << 23));
        rest[i] -= FromFp8(code) * __uint_as_float(scale << 23);
        word |= code << 8 * i;
      });
    }
    const int row = blockIdx.x * kInputTerms + term;
    *reinterpret_cast<uint32_t*>(a.out.values + int64_t{row} * a.out.columns + column) = word;
    if (column % kScaleBlock == 0) ScaleAt(a.out, row, column) = scale;
  });
}

__global__ void SumTermsKernel(const SumTermsArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int row = blockIdx.y * kRowChunk + 4 * Thread();
  if (row >= a.rows) return;
  float4 sum{};
  Unroll<kInputTerms>([&](int term) {
    sum = sum + *reinterpret_cast<const float4*>(a.sums + (blockIdx.x * kInputTerms + term) * a.stride + row);
  });
  float* const out = a.out.At(blockIdx.x);
  if (a.epilogue == Epilogue::kAdd) return AddQuad(out, row, a.rows, sum);
  if (a.epilogue == Epilogue::kGateOut) sum = Activate(a.activation, sum, LoadQuad(out, row, a.rows));
  StoreQuad(out, row, a.rows, sum);
}

}  // namespace

const Kernel<UntileArgs> kUntileKernel = UntileKernel;
const Kernel<QuantizeInputArgs> kQuantizeInputKernel = QuantizeInputKernel;
const Kernel<SumTermsArgs> kSumTermsKernel = SumTermsKernel;

}  // namespace caravan::kernels::cuda
