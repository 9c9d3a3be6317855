// The single-threaded kernels of one instruction set. The loops are in loops/, written once, and each set's
// instructions are in simd/.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cache.h"
#include "kernels/format.h"
#include "kernels/parameters.h"
#include "kernels/rows.h"

namespace caravan::kernels::cpu {

// A product is computed in tiles of this many rows of weights, by at most this many tokens.
inline constexpr int kTileRows = 32;
inline constexpr int kTileTokens = 128;

// AMX takes this many tokens at once. It reads past the last token of an encoded input, and the extra results are
// ignored.
inline constexpr int kUnitTokens = 16;

// Products of float formats process a row in spans of this many values.
inline constexpr int kSpanValues = 512;

// 256 of a token's inputs, as int8.
struct alignas(64) Int8Chunk {
  static constexpr int kValues = 256;

  int8_t codes[kValues];
  int16_t sums[kValues / 16];  // of each 16 codes; or with Encoding::zero, -zero times that of each 32, as int32
  float scales[kValues / 32];  // one for each block
};

// The representation in which a product kernel takes its activations.
struct Encoding {
  enum class Kind { kFloat, kFloatSpans, kBf16, kInt8 };
  Kind kind = Kind::kFloat;
  int block = 0;             // int8 values that share a scale
  int zero = 0;              // see Int8Chunk::sums
  bool interleaved = false;  // see formats::Coding for int8, and kInterleaved for spans

  bool operator==(const Encoding&) const = default;
};

// Encoded activations. Floats and BF16 are stored token by token. Int8 chunks and spans of floats are stored chunk by
// chunk, so that all inputs to the same weights are adjacent.
struct Input {
  std::byte* data = nullptr;
  int count = 0;
  int64_t token_bytes = 0;  // from one token to the next
  int64_t chunk_bytes = 0;  // from one chunk to the next

  Input Slice(int first, int tokens) const { return {data + first * token_bytes, tokens, token_bytes, chunk_bytes}; }
};

// Writes sums[token][kTileRows] for the rows from `first_row`; those past the matrix's end repeat its last row. `sums`
// has room for kTileTokens. A token's sums are the same bits whatever the other tokens are.
using TileKernel = void (*)(const Matrix& weights, int first_row, const Input& input, float* sums);

struct ProductKernel {
  Encoding encoding;
  TileKernel tile = nullptr;
};

// The state of an online softmax over some of a query's positions.
struct Softmax {
  float largest;  // score
  float total;    // of exp(score - largest)
};

// The attention of one sequence's consecutive tokens, for some of the query heads that share one KV head. Query q is
// head q % queries.count of token q / queries.count.
//
// The KV cache is read in splits, which start at fixed positions and are merged in order. So threads can share a long
// sequence, and the result is the same whether or not they do.
struct AttentionTask {
  static constexpr int kMaxQueries = 64;  // tokens times heads
  static constexpr int kSplitTokens = 8 * kPageTokens;

  static int ScratchFloats(const CacheShape& shape) {
    return (kMaxQueries + kPageTokens) * (shape.key_dim + shape.value_dim) + kMaxQueries * (2 * kPageTokens + 2);
  }

  int QueryCount() const { return queries.count * queries.first.count; }
  int SplitCount() const { return (position + queries.first.count - 1) / kSplitTokens + 1; }

  CacheShape shape;
  const std::byte* cache;  // this head's keys in page 0; its values follow them
  const PageId* pages;
  int position;  // of the first token
  float scale;
  Heads queries, out;
  Softmax* merged;  // by query
};

// One head of one sequence. Vectors start at the head's first channel.
struct DeltaTask {
  DeltaShape shape;
  Rows query, key, value, decay, beta, out;
  const float* conv;
  float* state;
};

struct Kernels {
  ProductKernel (*product)(const Format& format, Precision precision);
  void (*encode)(const Encoding& encoding, const float* in, int count, const Input& token);
  void (*put_tile)(const float* sums, bool add, const Rows& out);  // stores or adds a TileKernel's sums

  void (*store_vector)(KvType type, const float* in, int count, std::byte* out);
  void (*attend)(const AttentionTask& task, int split, float* scratch);
  void (*merge)(const AttentionTask& task, int split, float* scratch);  // merges `attend`'s results
  void (*delta)(const DeltaTask& task, float* scratch);                 // scratch for 3 vectors

  void (*decay)(const float* bias, float rate, float floor, int count, float* values);
  void (*rms_norm)(const float* in, const float* gain, float epsilon, int count, float* out);
  float (*dot)(const float* a, const float* b, int count);
  void (*add_scaled)(const float* in, float scale, int count, float* out);
  void (*activate)(Activation activation, const float* up, int count, float* gate);
  void (*gate)(const float* gate, int count, float* values);

  // These measure memory bandwidth and peak compute. Each returns a computed value, so that its work is not optimized
  // away.
  uint32_t (*read_memory)(const std::byte* data, int64_t bytes);
  uint32_t (*multiply_int8)(int64_t multiply_adds);
};

}  // namespace caravan::kernels::cpu
