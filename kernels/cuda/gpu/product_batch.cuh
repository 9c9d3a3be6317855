// GEMM: the product of quantized weights and a batch of tokens. Each warp unpacks one strip into registers, and all
// multiply by the same staged tokens in shared memory. For a gated product, even warps take the gate and odd ones `up`.
#pragma once

#include "kernels/cuda/gpu/product.cuh"
#include "kernels/cuda/gpu/readers.cuh"

namespace caravan::kernels::cuda {

inline constexpr int kLineBytes = 128;  // one token's part of a panel

// A warp's 16 rows by `kWidth` tokens.
template <int kWidth>
class GemmSums {
 public:
  float values[kWidth / 2] = {};

  // Returns when all but the last `kPending` calls' products are done.
  template <int kPending>
  CARAVAN_DEVICE void Add(uint32_t (&weights)[kPanelWords], const std::byte* panel) {
    if constexpr (kUsesWgmma) {
      FenceRegisters(weights);
      BeginWgmmas();
#pragma unroll
      for (int k = 0; k < 4; ++k) Wgmma(values, weights + 4 * k, panel, k);
      CommitWgmmas();
      AwaitWgmmas<kPending>();
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int token = 0; token < kWidth; token += 8) {
          uint32_t x[4];
          LoadMatrices(x, panel + Swizzled(token + Lane() % 8, 4 * half + Lane() / 8, kLineBytes));
          Mma(values + token / 2, weights + 8 * half, x[0], x[1]);
          Mma(values + token / 2, weights + 8 * half + 4, x[2], x[3]);
        }
      }
    }
  }

  CARAVAN_DEVICE void Await() {
    if constexpr (kUsesWgmma) AwaitWgmmas<0>(), FenceRegisters(values);
  }

  // Makes this thread's writes of tokens visible to wgmma. Call it before the barrier.
  CARAVAN_DEVICE static void Publish() {
    if constexpr (kUsesWgmma) FenceAsyncProxy();
  }

 private:
  static constexpr bool kUsesWgmma = kHasWgmma && kWidth >= 32;
};

// Which strips and tokens a block has.
struct GemmBlock {
  int first_slot;  // a slot is a strip of the weights, or of `up`
  int head, split;
  ExpertTask task;
};

// Applies the epilogue to the block's sums, or stores them as split-K partials. They are in shared memory as
// [token][row].
CARAVAN_DEVICE void GemmEpilogue(const Product& p, const GemmBlock& block, const float* sums, const int* out_rows) {
  const int stride = Warps() * kStripRows + 4;
  const int matrices = p.partials != nullptr ? 1 : p.Matrices();
  const int quads = 4 * Warps() / matrices;
  const int quad = Thread() % quads;
  const int slot = quad / 4 * matrices;
  const int slots = p.strips * p.Matrices();
  if (block.first_slot + slot >= slots) return;
#pragma unroll 1
  for (int token = Thread() / quads; token < block.task.count; token += kWarp / 4 * matrices) {
    const auto* own = reinterpret_cast<const float4*>(sums + token * stride) + 4 * slot + quad % 4;
    if (p.partials != nullptr) {
      const int64_t line = int64_t{block.split} * p.tokens + out_rows[token];
      reinterpret_cast<float4*>(p.partials)[(line * slots + block.first_slot) * 4 + quad] = *own;
    } else {
      QuadEpilogue(p, (block.first_slot + slot) >> (matrices - 1), quad % 4, out_rows[token], block.head,
                   [&](int up) { return own[4 * up]; });
    }
  }
}

// Shared memory holds the indices of the tokens' input and output rows, the pipeline stages of tokens, and each warp's
// ring buffer of tiles. At the end, the sums overwrite all but the indices.
template <class F, int kWidth>
__global__ void __launch_bounds__(MaxGemmWarps(kWidth) * kWarp, kWidth > 64  ? 1
                                                                : kWidth > 8 ? 2
                                                                             : 3)
    GemmKernel(const __grid_constant__ Product p, LaunchMode mode) {
  constexpr Tiling kTiling(F::kLayout);
  constexpr int kPanels = kTiling.columns / 64;
  constexpr int kPanelBytes = kWidth * kLineBytes;
  constexpr bool kSliced = kWidth <= 64;
  constexpr int kPending = kTiling.wide && kWidth > 32 ? 0 : 1;  // as many as there are registers for
  const GridDependency dependency(mode);
  auto* const in_rows = reinterpret_cast<int*>(SharedMemory());
  int* const out_rows = in_rows + kWidth;
  std::byte* const panels = SharedMemory() + kGemmTableBytes;
  std::byte* const ring = panels + p.stages * (kPanels * kPanelBytes + Warp() * kTiling.bytes);

  const bool routed = p.tasks != nullptr;
  GemmBlock block;
  block.first_slot = (routed ? blockIdx.x : blockIdx.y) * Warps();
  block.split = p.partials != nullptr ? blockIdx.z : 0;
  block.head = blockIdx.z - block.split;
  block.task = {block.head, static_cast<int>(blockIdx.x) * kWidth, 0};
  block.task.count = min(kWidth, p.tokens - block.task.first);
  if (routed) {
    dependency.Await();
    block.task = p.tasks[blockIdx.y];
    if (block.task.count == 0) return;
  }

  const int gated = p.Matrices() - 1;
  const int slot = min(block.first_slot + Warp(), (p.strips << gated) - 1);
  const int split_tiles = p.split_slices * p.slice_tiles;
  const int first_tile = block.split * split_tiles;
  const int tiles = min(split_tiles, p.tiles - first_tile);
  const std::byte* const weights = TileAddress<F>(p, block.task.matrix, slot >> gated, slot & gated, first_tile);
  const auto fetch_weights = [&](int tile, int stage) {
    if (tile < tiles) FetchTile<F>(ring + stage * kTiling.bytes, weights + tile * kTiling.bytes);
  };
  const auto fetch_tokens = [&](int tile, int stage) {
    const auto* source = reinterpret_cast<const uint4*>(p.staged) + (first_tile + tile) * kPanels * 8 + Thread() % 8;
#pragma unroll 1
    for (int token = Thread() / 8; token < block.task.count && tile < tiles; token += Threads() / 8) {
      const uint4* line = source + int64_t{in_rows[token]} * (p.tiles * kPanels * 8);
      std::byte* place = panels + stage * kPanels * kPanelBytes + Swizzled(token, Thread() % 8, kLineBytes);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) CopyAsync(place + panel * kPanelBytes, line + 8 * panel);
    }
    CommitCopies();
  };

#pragma unroll 1
  for (int tile = 0; tile < p.stages - 1; ++tile) fetch_weights(tile, tile);
  if (Thread() < block.task.count) {
    const int row = routed ? p.pairs[block.task.first + Thread()] : block.task.first + Thread();
    in_rows[Thread()] = row / p.pairs_per_input * p.heads + block.head;
    out_rows[Thread()] = row;
  }
  __syncthreads();
  dependency.Await();
#pragma unroll 1
  for (int tile = 0; tile < p.stages - 1; ++tile) fetch_tokens(tile, tile);

  GemmSums<kWidth> sums;
  float total[kWidth / 2] = {};
  int slice_end = p.slice_tiles;
  int stage = 0;
  int free_stage = p.stages - 1;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    AwaitCopies(p.stages - 2);
    sums.Publish();
    __syncwarp();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      uint32_t unpacked[kPanelWords];
      UnpackPanel<F>(ring + stage * kTiling.bytes, panel, unpacked);
      if (panel == 0) {
        __syncthreads();
        if (kSliced && tile == slice_end) {
#pragma unroll
          for (int i = 0; i < kWidth / 2; ++i) total[i] += sums.values[i], sums.values[i] = 0;
          slice_end += p.slice_tiles;
        }
      }
      sums.template Add<kPending>(unpacked, panels + (stage * kPanels + panel) * kPanelBytes);
      if (panel == 0) {
        fetch_weights(tile + p.stages - 1, free_stage);
        fetch_tokens(tile + p.stages - 1, free_stage);
      }
    }
    sums.Await();
    free_stage = stage;
    stage = stage + 1 == p.stages ? 0 : stage + 1;
  }
  __syncthreads();

  auto* const results = reinterpret_cast<float*>(panels);
  const int stride = Warps() * kStripRows + 4;
  float* const own = results + Lane() % 4 * 2 * stride + Warp() * kStripRows + Lane() / 4;
#pragma unroll
  for (int i = 0; i < kWidth / 2; ++i) own[(i / 4 * 8 + i % 2) * stride + i / 2 % 2 * 8] = total[i] + sums.values[i];
  __syncthreads();
  GemmEpilogue(p, block, results, out_rows);
}

}  // namespace caravan::kernels::cuda
