#include "kernels/cuda/product/product_plan.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/footprint.h"

namespace caravan::kernels::cuda {
namespace {

constexpr int kMinStages = 2;
constexpr int kMaxGemmStages = 5;
constexpr int kMinGemmWarps = 4;

int GemmStageBytes(const Tiling& tiling, int width, int warps) {
  return width * tiling.columns * 2 + warps * tiling.bytes;
}

int GemmSharedBytes(const Tiling& tiling, int width, int warps, int stages) {
  const int sums = width * (warps * kStripRows + 4) * int{sizeof(float)};
  return kGemmTableBytes + std::max(stages * GemmStageBytes(tiling, width, warps), sums);
}

}  // namespace

void PlanSplitK(Product& p, Phase phase, bool many) {
  p.slice_tiles = phase == Phase::kPrefill ? p.tiles : CeilDiv(p.tiles, kGemvWarps);
  p.slices = CeilDiv(p.tiles, p.slice_tiles);
  const int blocks = CeilDiv(p.strips * p.Matrices(), MaxGemmWarps(0));
  p.split_slices = many ? p.slices : CeilDiv(p.slices, CeilDiv(kSplitKBlocks, blocks));
}

// Shared memory goes to deep pipelines, which gain more than leaving room for the next kernel to start early. Experts,
// which read few bytes for their arithmetic, get more warps instead.
std::optional<Grid> PlanGemv(Product& p, const Tiling& tiling, const Limits& limits, int matrices) {
  constexpr int kMaxStages = 8;
  const int teams = kGemvWarps / p.slices;
  const int warps = teams * p.slices;
  const int blocks_each = p.choices != nullptr ? 4 : 2;
  const int blocks_wanted = std::max(limits.sm_count * blocks_each / matrices, 1);
  p.block_strips = std::min(RoundUp(CeilDiv(p.strips, blocks_wanted), teams), 16 * teams);
  const int blocks = CeilDiv(p.strips, p.block_strips);

  const int floats = p.block_strips * p.Matrices() * p.slices * kStripRows + CeilDiv(p.columns, kPiece);
  const int fixed = p.tiles * tiling.columns * 2 + floats * int{sizeof(float)};
  const int stage = warps * tiling.bytes;
  const int each = std::min(CeilDiv(blocks * matrices, limits.sm_count), blocks_each);
  const int budget = limits.SharedBytesEach(each);
  const int warp_tiles = p.block_strips / teams * p.Matrices() * p.slice_tiles;
  p.stages = std::min(std::clamp((budget - fixed) / stage, kMinStages, kMaxStages), warp_tiles);
  const int shared_bytes = fixed + p.stages * stage;
  if (shared_bytes > limits.block_shared_bytes) return std::nullopt;
  return Grid{blocks, matrices, 1, warps * kWarp, shared_bytes};
}

int ChooseWidth(int tokens, Phase phase, const Tiling& tiling, const Limits& limits) {
  const auto allowed = [&](int width) {
    return (phase == Phase::kPrefill || width < kGemmWidths.back()) &&
           GemmSharedBytes(tiling, width, kMinGemmWarps, kMinStages) <= limits.block_shared_bytes;
  };
  size_t index = 0;
  while (kGemmWidths[index] < tokens && index + 1 < kGemmWidths.size() && allowed(kGemmWidths[index + 1])) ++index;
  return static_cast<int>(index);
}

Grid PlanGemm(Product& p, const Tiling& tiling, const Limits& limits, int width, int tasks) {
  const int slots = p.strips * p.Matrices();
  const int token_blocks = tasks > 0 ? tasks : CeilDiv(p.tokens, width);
  const int depth = p.heads * p.SplitCount();
  const auto blocks_each = [&](int warps) {
    return CeilDiv(CeilDiv(slots, warps) * token_blocks * depth, limits.sm_count);
  };
  // Every block reads its tokens, at about the cost of a few more warps.
  const auto cost = [&](int warps) { return blocks_each(warps) * (warps + 3); };
  int warps = kMinGemmWarps;
  for (int more = 2 * warps; more <= MaxGemmWarps(width); more *= 2) {
    if (GemmSharedBytes(tiling, width, more, kMinStages) <= limits.block_shared_bytes && cost(more) <= cost(warps))
      warps = more;
  }

  const int resident = std::min(blocks_each(warps), (width > 8 ? 16 : 24) / warps);
  const int room = (limits.SharedBytesEach(resident) - kGemmTableBytes) / GemmStageBytes(tiling, width, warps);
  p.stages = std::clamp(std::min(room, p.split_slices * p.slice_tiles + 1), kMinStages, kMaxGemmStages);
  const int strip_blocks = CeilDiv(slots, warps);
  return {tasks > 0 ? strip_blocks : token_blocks, tasks > 0 ? token_blocks : strip_blocks, depth, warps * kWarp,
          GemmSharedBytes(tiling, width, warps, p.stages)};
}

}  // namespace caravan::kernels::cuda
