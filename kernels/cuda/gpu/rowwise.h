// The arguments of the kernels that work on each row separately. The first dimension of their grids is the row.
#pragma once

#include "kernels/cuda/gpu/launch.h"

namespace caravan::kernels::cuda {

inline constexpr int kRowThreads = 256;
inline constexpr int kRowChunk = 4 * kRowThreads;  // the columns of a block, where a grid divides them

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

struct MapArgs {
  enum class Kind : int { kCopy, kZero, kAdd, kGate };
  View in, out;
  const int* sources = nullptr;  // the input row of each output row, if not the same
  int width = 0;
  Kind kind = Kind::kCopy;
};

struct ScaleArgs {
  View values;
  int width;
  float factor;
};

// Staged rows are halves in the order of the weights' panels, [row][head], each padded to whole pieces.
struct StageArgs {
  View in;
  uint32_t* staged;
  int heads;
  int width;
};

struct NormArgs {
  View in, out;
  const float* gain;
  int64_t gain_stride;
  uint32_t* staged;  // if not null, also gets the output, as one head
  int width;
  float epsilon;
};

struct RotateArgs {
  View in, out;
  const RowInfo* rows;
  const double* turns;  // each pair's angle per position, divided by 2 pi
  int heads;
  int width;
  int pairs;
  int step;     // from one pair to the next
  int partner;  // from a pair's first value to its second
  float amplitude;
};

struct MixArgs {
  View entries, out;
  const float* score;
  int64_t count;
  int width;
  float epsilon;
};

#pragma GCC diagnostic pop

extern const Kernel<MapArgs> kMapKernel;        // grid: rows, chunks
extern const Kernel<ScaleArgs> kScaleKernel;    // grid: rows, chunks
extern const Kernel<StageArgs> kStageKernel;    // grid: rows, chunks of all the padded heads
extern const Kernel<NormArgs> kNormKernel;      // grid: rows, heads; a shared float for each piece
extern const Kernel<RotateArgs> kRotateKernel;  // grid: rows, chunks of all the heads' pairs and other values
extern const Kernel<MixArgs> kMixKernel;        // grid: rows; a shared float for each entry

// The pieces that a warp of the norm kernel keeps in registers. It reads any others twice.
inline constexpr int kNormPieces = 4;

}  // namespace caravan::kernels::cuda
