// The arguments of the kernels that multiply by weights.
//
// A sum over columns is cut into *slices*, each one chain of tensor-core products. Slices are added in order within
// their *bundle*, and then the bundles in order. The cuts depend on the weights' shape and the rows' form alone, and
// every kernel follows them, so a row's bits do not depend on which kernel it met.
#pragma once

#include <array>

#include "kernels/cuda/gpu/launch.h"
#include "kernels/parameters.h"

namespace caravan::kernels::cuda {

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

enum class Ending : int {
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

// An RMS norm that the vector kernel applies to its input.
struct InputNorm {
  const float* gain = nullptr;  // null for none
  float epsilon = 0;
  int width = 0;  // of each part that is normalized apart
};

inline constexpr int kMostTargets = 3;

struct Product {
  Target targets[kMostTargets];
  const std::byte* up = nullptr;  // beside the only target's weights
  int64_t matrix_bytes = 0;       // from one head's or expert's weights to the next's
  int target_count = 0;
  int strips = 0;  // of all the targets
  int columns = 0;
  int tiles = 0;  // in a strip
  Ending ending = Ending::kStore;
  Activation activation;

  View in;
  InputNorm norm;
  const uint32_t* staged = nullptr;  // `in` as StageKernel leaves it
  int tokens = 0;
  int heads = 1;

  // For experts. Output rows are pairs, numbered token * used + rank; pair p's input is row p / pairs_per_input.
  const float* choices = nullptr;  // each pair's expert, for a single token
  const ExpertTask* tasks = nullptr;
  const int* pairs = nullptr;  // sorted by expert
  int pairs_per_input = 1;

  int slice_tiles = 0;
  int slices = 1;
  int bundle_slices = 1;
  float* partials = nullptr;  // [bundle][token][strip][gate, up][row], if each bundle has blocks of its own

  int stages = 0;  // tiles that a warp has room for in shared memory
  int block_strips = 0;

  CARAVAN_INLINE int Matrices() const { return ending == Ending::kGated ? 2 : 1; }
  CARAVAN_INLINE int Bundles() const { return Ceil(slices, bundle_slices); }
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

inline constexpr int kVectorWarps = 8;
inline constexpr int kHeldPieces = 8;  // of its input that a warp of the vector kernel keeps while it normalizes

// The tokens that a block of each batch kernel takes. The widest keeps no second set of sums, so it cannot slice.
inline constexpr std::array kBatchWidths = {8, 32, 64, 128};
inline constexpr int kBatchTableBytes = 1024;
CARAVAN_INLINE constexpr int MostBatchWarps(int width) { return width > 64 ? 16 : 8; }

struct FormatKernels {
  Kernel<Product> vector;                                  // grid: strips, heads or pairs
  std::array<Kernel<Product>, kBatchWidths.size()> batch;  // grid: tokens, strips (or strips, tasks), heads or bundles
  Kernel<Unpacking> tile;                                  // grid: tiles, strips
  Kernel<Unpacking> expand;                                // to floats; grid: rows, columns
};

// Each shard compiles the formats whose index it is congruent to.
inline constexpr int kFormatShards = 4;
template <int kShard>
FormatKernels ShardKernels(int format_index);

inline constexpr int kTileThreads = 256;
inline constexpr int kExpandThreads = 256;

// Adds the bundles' partial sums, and ends the product. Grid: quads of rows, tokens.
extern const Kernel<Product> kFinishKernel;
inline constexpr int kFinishThreads = 128;

// Products with plain float32 matrices, by blocks of so many rows and tokens. Grid: rows, tokens or tasks, heads.
inline constexpr int kFloatThreads = 256;  // or fewer, if each still has four columns and every sum a thread
inline constexpr int kFloatBatchSide = 8;
extern const Kernel<Product> kFloatVectorKernel;  // one row, one token
extern const Kernel<Product> kFloatBatchKernel;

}  // namespace caravan::kernels::cuda
