// The arguments of the kernels that multiply by weights.
//
// The sum over columns (K) is cut into *slices*, each one chain of tensor-core products. Consecutive slices form a
// *split*, as in split-K. Slices are added in order within their split, and then the splits in order. The cuts depend
// only on the weights' shape and the rows' Phase, and every kernel follows them, so GEMV and GEMM give a row the same
// bits.
#pragma once

#include <array>

#include "kernels/cuda/gpu/launch.h"
#include "kernels/parameters.h"

namespace caravan::kernels::cuda {

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

enum class Epilogue : int {
  kStore,
  kAdd,
  kGated,    // stores activation(weights * in, up * in)
  kGateOut,  // stores activation(weights * in, out)
};

struct Target {
  const std::byte* weights = nullptr;
  View out;
  int rows = 0;
  int first_strip = 0;  // counted over all the targets
};

// Some of the (token, expert) pairs that chose one expert.
struct ExpertTask {
  int matrix;
  int first;  // in Product::pairs
  int count;  // 0 for a spare task
};

// An RMS norm that the GEMV kernel applies to its input.
struct InputNorm {
  const float* gain = nullptr;  // null for none
  float epsilon = 0;
  int width = 0;  // of each part that is normalized separately
};

inline constexpr int kMaxTargets = 3;

struct Product {
  Target targets[kMaxTargets];
  const std::byte* up = nullptr;  // for kGated, which has one target
  int64_t matrix_bytes = 0;       // from one head's or expert's weights to the next's
  int target_count = 0;
  int strips = 0;  // of all the targets
  int columns = 0;
  int tiles = 0;  // in a strip
  Epilogue epilogue = Epilogue::kStore;
  Activation activation;

  View in;
  InputNorm norm;
  const uint32_t* staged = nullptr;  // `in`, converted to halves by StageKernel
  int tokens = 0;
  int heads = 1;

  // For experts. Output rows are pairs, numbered token * used + rank; pair p's input is row p / pairs_per_input.
  const float* choices = nullptr;  // each pair's expert, for a single token
  const ExpertTask* tasks = nullptr;
  const int* pairs = nullptr;  // sorted by expert
  int pairs_per_input = 1;

  int slice_tiles = 0;
  int slices = 1;
  int split_slices = 1;
  float* partials = nullptr;  // [split][token][strip][gate, up][row], if each split has its own thread blocks

  int stages = 0;  // tiles that a warp has room for in shared memory
  int block_strips = 0;

  CARAVAN_INLINE int Matrices() const { return epilogue == Epilogue::kGated ? 2 : 1; }
  CARAVAN_INLINE int SplitCount() const { return Ceil(slices, split_slices); }
};

// Rows of a matrix as its file has them, and where they go.
struct Unpacking {
  const uint8_t* values;
  const uint8_t* scales;  // as if the whole scale tensor were there
  std::byte* out;
  int64_t out_stride;  // floats, when expanding
  int64_t scale_row;
  int rows;
  int cols;
};

#pragma GCC diagnostic pop

inline constexpr int kGemvWarps = 8;
// The pieces of the input that a GEMV warp keeps in registers while it normalizes.
inline constexpr int kRegisterPieces = 8;

// The tokens that a block of each GEMM kernel takes. The widest has only one set of accumulators, so it supports only
// one slice.
inline constexpr std::array kGemmWidths = {8, 32, 64, 128};
inline constexpr int kGemmTableBytes = 1024;
CARAVAN_INLINE constexpr int MaxGemmWarps(int width) { return width > 64 ? 16 : 8; }

struct FormatKernels {
  Kernel<Product> gemv;                                  // grid: strips, heads or pairs
  std::array<Kernel<Product>, kGemmWidths.size()> gemm;  // grid: tokens, strips (or strips, tasks), heads or splits
  Kernel<Unpacking> tile;                                // grid: tiles, strips
  Kernel<Unpacking> expand;                              // to floats; grid: rows, columns
};

// Shard s compiles the formats with index % kFormatShards == s.
inline constexpr int kFormatShards = 4;
template <int kShard>
FormatKernels ShardKernels(int format_index);

inline constexpr int kTileThreads = 256;
inline constexpr int kExpandThreads = 256;

// Adds the splits' partial sums, and applies the epilogue. Grid: quads of rows, tokens.
extern const Kernel<Product> kSplitKReduceKernel;
inline constexpr int kReduceThreads = 128;

// Products with plain float32 matrices. A GEMM block takes kFloatGemmSide rows by as many tokens. Grid: rows, tokens or
// tasks, heads.
inline constexpr int kFloatThreads = 256;  // or fewer, if each still has four columns and every sum a thread
inline constexpr int kFloatGemmSide = 8;
extern const Kernel<Product> kFloatGemvKernel;  // one row, one token
extern const Kernel<Product> kFloatGemmKernel;

}  // namespace caravan::kernels::cuda
