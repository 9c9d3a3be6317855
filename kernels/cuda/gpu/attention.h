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
  int first;         // the first row for decode; for prefill, the first sequence that has prefill rows
  int decode_count;  // as in Rows
  int max_splits;    // the limit on the splits of a decode row's pages
  int splits;        // the splits that `partials` has room for
  int query_tiles;   // of a decode row, for each KV head
};

#pragma GCC diagnostic pop

inline constexpr int kPartialExtra = 4;  // floats after a partial value

// How a decode row's pages are split among thread blocks. It depends on the row's position, not on the batch.
struct Splits {
  int pages, each, count;
  CARAVAN_INLINE Splits(int position, int most)
      : pages(position / kPageTokens + 1), each(Ceil(pages, most)), count(Ceil(pages, each)) {}
};

// A tensor-core attention kernel. Each block takes `queries` (token, head) pairs that share a KV head. The grid for
// decode is (splits, query tiles of each KV head, rows), and for prefill (query tiles, KV heads, sequences).
struct FlashKernel {
  Kernel<AttentionArgs> kernel;
  int queries;
  int threads;
  int shared_bytes;
};

struct FlashKernels {
  FlashKernel narrow, wide;
};

// Returns nothing for a float32 cache, or for head sizes that no supported model has.
std::optional<FlashKernels> FindFlashKernels(const CacheView& cache, int value_dim);

inline constexpr int kAttentionThreads = 256;

extern const Kernel<StoreArgs> kStoreKernel;               // grid: rows, cache heads, keys or values
extern const Kernel<AttentionArgs> kMergeSplitsKernel;     // grid: pieces of a value, heads, rows
extern const Kernel<AttentionArgs> kFloatAttentionKernel;  // grid: rows, heads; shared: a value and a page of scores

}  // namespace caravan::kernels::cuda
