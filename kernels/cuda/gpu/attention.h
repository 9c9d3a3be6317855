// The arguments of the attention kernels.
#pragma once

#include <optional>

#include "base/inference/types.h"
#include "kernels/cuda/gpu/launch.h"

namespace caravan::kernels::cuda {

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

// A page holds one head after another: its keys, its values, and in FP8 the scales of both.
struct CacheView {
  std::byte* data;
  int64_t head_bytes;  // in one page
  KvType type;
  int heads;
  int key_dim;
  int stored_value_dim;  // 0 where a value is the start of its key
};

struct StoreArgs {
  View keys, values;
  CacheView cache;
  BatchView batch;
};

struct AttentionArgs {
  View queries, out;
  CacheView cache;
  BatchView batch;
  float* partials;  // [row][head][split][value, and then the largest score and the sum of weights]
  int heads;
  int value_dim;
  float scale;
  int first;         // row; for bulk rows, the first sequence that has some
  int decode_count;  // as in Rows
  int most_splits;   // into which a step row's pages are ever cut
  int splits;        // that `partials` has room for
  int query_tiles;   // of a step row, for each head of the cache
};

#pragma GCC diagnostic pop

inline constexpr int kPartialExtra = 4;  // floats after a partial value

// A step row's pages are cut by its position alone.
struct Splits {
  int pages, each, count;
  CARAVAN_INLINE Splits(int position, int most)
      : pages(position / kPageTokens + 1), each(Ceil(pages, most)), count(Ceil(pages, each)) {}
};

// Tensor-core attention of `queries` (token, head) pairs that share a head of the cache.
// Step rows' grid: splits, query tiles of each cache head, rows. Bulk rows' grid: query tiles, cache heads, sequences.
struct FlashKernel {
  Kernel<AttentionArgs> kernel;
  int queries;
  int threads;
  int shared_bytes;
};

struct FlashKernels {
  FlashKernel narrow, wide;
};

// None for a float32 cache, or for sizes that no supported model has.
std::optional<FlashKernels> FindFlashKernels(const CacheView& cache, int value_dim);

inline constexpr int kAttentionThreads = 256;

extern const Kernel<StoreArgs> kStoreKernel;               // grid: rows, cache heads, keys or values
extern const Kernel<AttentionArgs> kJoinSplitsKernel;      // grid: pieces of a value, heads, rows
extern const Kernel<AttentionArgs> kFloatAttentionKernel;  // grid: rows, heads; shared: a value and a page of scores

}  // namespace caravan::kernels::cuda
