// The shapes of the KV cache and of the recurrent state.
#pragma once

#include <cstdint>

#include "base/inference/types.h"

namespace caravan::kernels {

// An attention layer's keys and values.
struct CacheShape {
  KvType type = KvType::kF16;
  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  bool latent = false;  // the value is the start of the key, and is not stored again

  // An FP8 vector is E4M3 values and one float32 scale.
  int VectorBytes(int dim) const { return type == KvType::kFp8 ? dim + 4 : dim * (type == KvType::kF32 ? 4 : 2); }
  int HeadBytes() const { return VectorBytes(key_dim) + (latent ? 0 : VectorBytes(value_dim)); }
  int64_t PageBytes() const { return int64_t{kPageTokens} * heads * HeadBytes(); }
};

// A delta-attention layer's float32 state for one sequence: a square matrix for each head, and the last inputs of the
// query, key and value convolutions.
struct DeltaShape {
  int heads = 0;
  int head_dim = 0;
  int conv_taps = 0;

  int HeadFloats() const { return head_dim * head_dim + 3 * (conv_taps - 1) * head_dim; }
  int64_t SlotBytes() const { return int64_t{sizeof(float)} * heads * HeadFloats(); }
};

}  // namespace caravan::kernels
