// The kernels of the formats in shard CARAVAN_SHARD.

#include "kernels/cuda/gpu/product_batch.cuh"
#include "kernels/cuda/gpu/product_vector.cuh"
#include "kernels/formats/all.h"
#include "kernels/formats/scalar.h"

namespace caravan::kernels::cuda {
namespace {

template <class F>
CARAVAN_DEVICE FileBlock UnitAt(const Unpacking& u, int row, int unit) {
  constexpr Tiling kTiling(F::kLayout);
  FileBlock block{{}, u.values + (int64_t{row} * (u.cols / kTiling.unit_values) + unit) * kTiling.unit_bytes, 0};
  if constexpr (kTiling.scale_entry_bytes > 0) {
    const uint8_t* entry = u.scales + F::ScaleIndex(u.scale_row + row, unit, u.cols) * kTiling.scale_entry_bytes;
    for (int i = 0; i < kTiling.scale_entry_bytes; ++i) block.scale_entry |= uint32_t{entry[i]} << (8 * i);
  }
  return block;
}

// Builds a tile in shared memory. Units beyond the matrix are zeros.
template <class F>
__global__ void TileKernel(const Unpacking u, LaunchMode mode) {
  constexpr Tiling kTiling(F::kLayout);
  constexpr int kRowUnits = kTiling.units / kStripRows;
  constexpr int kUnitThreads = kTileThreads / kTiling.units;
  const AwaitedGridDependency dependency(mode);
  __shared__ uint4 tile[kTiling.bytes / 16];
  auto* const bytes = reinterpret_cast<uint8_t*>(tile);
  const int unit = Thread() / kUnitThreads;
  const int row = blockIdx.y * kStripRows + unit / kRowUnits;
  const int in_row = blockIdx.x * kRowUnits + unit % kRowUnits;
  const bool present = row < u.rows && in_row * kTiling.unit_values < u.cols;
  const FileBlock block = present ? UnitAt<F>(u, row, in_row) : FileBlock{};
  for (int offset = Thread() % kUnitThreads; offset < kTiling.unit_bytes; offset += kUnitThreads) {
    bytes[kTiling.Place(unit, offset)] = present ? block.Byte(offset) : 0;
  }
  if (const int i = Thread() % kUnitThreads; i < kTiling.scale_entry_bytes) {
    bytes[kTiling.scale_plane + unit * kTiling.scale_entry_bytes + i] = block.scale_entry >> (8 * i);
  }
  __syncthreads();
  auto* const out = reinterpret_cast<uint4*>(u.out + (int64_t{blockIdx.y} * gridDim.x + blockIdx.x) * kTiling.bytes);
  for (int i = Thread(); i < kTiling.bytes / 16; i += kTileThreads) out[i] = tile[i];
}

template <class F>
__global__ void ExpandKernel(const Unpacking u, LaunchMode mode) {
  constexpr int kUnitValues = Tiling(F::kLayout).unit_values;
  const AwaitedGridDependency dependency(mode);
  const int column = blockIdx.y * kExpandThreads + Thread();
  if (column >= u.cols) return;
  reinterpret_cast<float*>(u.out)[blockIdx.x * u.out_stride + column] =
      formats::ValueAt<F>(UnitAt<F>(u, blockIdx.x, column / kUnitValues), column % kUnitValues);
}

template <int kIndex, class F>
FormatKernels KernelsInShard() {
  if constexpr (kIndex % kFormatShards == CARAVAN_SHARD) {
    static_assert(Tiling(F::kLayout).columns % kPiece == 0 && Tiling(F::kLayout).columns <= 2 * kPiece);
    return {GemvKernel<F>,
            {GemmKernel<F, kGemmWidths[0]>, GemmKernel<F, kGemmWidths[1]>, GemmKernel<F, kGemmWidths[2]>,
             GemmKernel<F, kGemmWidths[3]>},
            TileKernel<F>,
            ExpandKernel<F>};
  } else {
    return {};
  }
}

template <class... Formats, int... kIndices>
FormatKernels Find(int index, formats::List<Formats...>, std::integer_sequence<int, kIndices...>) {
  return std::array{KernelsInShard<kIndices, Formats>()...}[index];
}

}  // namespace

template <>
FormatKernels ShardKernels<CARAVAN_SHARD>(int format_index) {
  return Find(format_index, formats::All(), std::make_integer_sequence<int, formats::All::kSize>());
}

}  // namespace caravan::kernels::cuda
