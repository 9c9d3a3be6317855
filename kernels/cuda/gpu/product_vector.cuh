// GEMV: the product of quantized weights and one token. Each warp streams one slice of the block's strips through a
// ring in shared memory, and starts to do so while the kernels before it are still running.
#pragma once

#include "kernels/cuda/gpu/product.cuh"
#include "kernels/cuda/gpu/readers.cuh"

namespace caravan::kernels::cuda {

// The input as halves, in the order in which the lanes read it.
class GemvInput {
 public:
  CARAVAN_DEVICE GemvInput(std::byte* halves, int columns) : halves_(halves), columns_(columns) {}

  CARAVAN_DEVICE void Load(const float* in) const {
    for (int first = Warp(); first * kPiece < columns_; first += kRegisterPieces * Warps()) {
      float4 regs[kRegisterPieces];
      ForEachRegisterPiece(first, [&](int i, int piece) { regs[i] = Quad(in, piece); });
      ForEachRegisterPiece(first, [&](int i, int piece) { Put(piece, regs[i]); });
    }
  }

  // Fuses the RMS norm, with the same bits as NormKernel. The gains are read before waiting for earlier kernels.
  CARAVAN_DEVICE void LoadNormalized(const float* in, const InputNorm& norm, float* squares,
                                     const GridDependency& dependency) const {
    float4 regs[kRegisterPieces];
    float own_squares[kRegisterPieces];
    ForEachRegisterPiece(Warp(), [&](int i, int piece) { regs[i] = Quad(norm.gain, piece); });
    dependency.Await();
    ForEachRegisterPiece(Warp(), [&](int i, int piece) {
      const float4 x = Quad(in, piece);
      own_squares[i] = Dot(x, x);
      regs[i] = x * regs[i];
    });
    ForEachRegisterPiece(Warp(), [&](int i, int piece) {
      const float sum = WarpSum(own_squares[i]);
      if (Lane() == 0 && piece * kPiece < columns_) squares[piece] = sum;
    });
    __syncthreads();
    const int part_pieces = Ceil(norm.width, kPiece);
    int part_end = 0;
    float scale = 0;
    ForEachRegisterPiece(Warp(), [&](int i, int piece) {
      if (piece >= part_end && piece * kPiece < columns_) {
        while (piece >= part_end) part_end += part_pieces;
        scale = InverseRms(squares + part_end - part_pieces, norm.width, norm.epsilon);
      }
      Put(piece, regs[i] * scale);
    });
  }

  // The right-hand operands of two of a panel's products.
  CARAVAN_DEVICE uint4 Operands(int panel, int half) const {
    return reinterpret_cast<const uint4*>(halves_)[(2 * panel + half) * 4 + Lane() % 4];
  }

 private:
  CARAVAN_DEVICE static void ForEachRegisterPiece(int first, auto visit) {
#pragma unroll
    for (int i = 0; i < kRegisterPieces; ++i) visit(i, first + i * Warps());
  }

  CARAVAN_DEVICE float4 Quad(const float* row, int piece) const {
    const int column = piece * kPiece + 4 * Lane();
    return column < columns_ ? *reinterpret_cast<const float4*>(row + column) : float4{};
  }

  CARAVAN_DEVICE void Put(int piece, float4 v) const {
    if (piece * kPiece >= columns_) return;
    const int place = Lane() % 8 / 2 * 8 + Lane() / 8 * 2 + Lane() % 2;
    reinterpret_cast<uint2*>(halves_)[piece * kWarp + place] = {PackHalves(v.x, v.z), PackHalves(v.y, v.w)};
  }

  std::byte* halves_;
  int columns_;
};

CARAVAN_DEVICE float4 SumSlices(const Product& p, const float4* slices) {
  float4 total{};
#pragma unroll 1
  for (int first = 0; first < p.slices; first += p.split_slices) {
    float4 split{};
#pragma unroll 1
    for (int slice = first; slice < min(first + p.split_slices, p.slices); ++slice) split = split + slices[4 * slice];
    total = total + split;
  }
  return total;
}

// Shared memory holds each warp's ring, the input, the slices' sums, and the squares of the input's pieces.
template <class F>
__global__ void __launch_bounds__(kGemvWarps* kWarp, 4) GemvKernel(const __grid_constant__ Product p, LaunchMode mode) {
  constexpr Tiling kTiling(F::kLayout);
  constexpr int kPanels = kTiling.columns / 64;
  const GridDependency dependency(mode);
  const int gated = p.Matrices() - 1;
  const int ring_bytes = p.stages * kTiling.bytes;
  std::byte* const ring = SharedMemory() + Warp() * ring_bytes;
  std::byte* const halves = SharedMemory() + Warps() * ring_bytes;
  auto* const sums = reinterpret_cast<float*>(halves + p.tiles * kTiling.columns * 2);
  const GemvInput input(halves, p.columns);

  const bool routed = p.choices != nullptr;
  if (routed) dependency.Await();
  const int matrix = routed ? static_cast<int>(p.choices[blockIdx.y]) : blockIdx.y;
  const int head = routed ? 0 : blockIdx.y;
  const int pair = routed ? blockIdx.y : 0;

  // A *run* is this warp's slice of one strip of one matrix.
  const int teams = Warps() / p.slices;
  const int team = Warp() / p.slices;
  const int slice = Warp() - team * p.slices;
  const int first_strip = blockIdx.x * p.block_strips;
  const int strips = min(p.block_strips, p.strips - first_strip);
  const int runs = Ceil(strips - team, teams) << gated;
  const int first_tile = slice * p.slice_tiles;
  const int run_tiles = min(p.slice_tiles, p.tiles - first_tile);
  const auto strip_of = [&](int run) { return team + (run >> gated) * teams; };

  const std::byte* source = nullptr;
  int next_run = 0;
  int tiles_left = 0;
  const auto fetch = [&](int slot) {
    if (tiles_left == 0 && next_run < runs) {
      source = TileAddress<F>(p, matrix, first_strip + strip_of(next_run), next_run & gated, first_tile);
      tiles_left = run_tiles;
      ++next_run;
    }
    if (tiles_left > 0) {
      FetchTile<F>(ring + slot, source);
      source += kTiling.bytes;
      --tiles_left;
    }
    CommitCopies();
  };
#pragma unroll 1
  for (int slot = 0; slot < ring_bytes; slot += kTiling.bytes) fetch(slot);

  const float* const in = p.in.At(pair / p.pairs_per_input, head);
  if (p.norm.gain != nullptr) {
    input.LoadNormalized(in, p.norm, sums + (p.block_strips << gated) * p.slices * kStripRows, dependency);
  } else {
    dependency.Await();
    input.Load(in);
  }
  __syncthreads();

  int stage = 0;
#pragma unroll 1
  for (int run = 0; run < runs; ++run) {
    float sum[4] = {};
#pragma unroll 1
    for (int tile = first_tile; tile < first_tile + run_tiles; ++tile) {
      AwaitCopies(p.stages - 1);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        __syncwarp();  // also keeps the compiler from holding a whole tile in registers
        uint32_t weights[kPanelWords];
        UnpackPanel<F>(ring + stage * kTiling.bytes, panel, weights);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint4 x = input.Operands(tile * kPanels + panel, half);
          Mma(sum, weights + 8 * half, x.x, x.y);
          Mma(sum, weights + 8 * half + 4, x.z, x.w);
        }
      }
      __syncwarp();
      fetch(stage * kTiling.bytes);
      stage = stage + 1 == p.stages ? 0 : stage + 1;
    }
    float* const out = sums + (((strip_of(run) << gated) + (run & gated)) * p.slices + slice) * kStripRows;
    if (Lane() % 4 == 0) out[Lane() / 4] = sum[0], out[Lane() / 4 + 8] = sum[2];
  }
  __syncthreads();

#pragma unroll 1
  for (int i = Thread(); i < 4 * strips; i += Threads()) {
    QuadEpilogue(p, first_strip + i / 4, i % 4, pair, head, [&](int up) {
      return SumSlices(p, reinterpret_cast<const float4*>(sums) + ((i / 4 << gated) + up) * p.slices * 4 + i % 4);
    });
  }
}

}  // namespace caravan::kernels::cuda
