// Reads the layers of grouped-query attention.
#pragma once

#include <optional>

#include "model/architectures/parts/decoder.h"

namespace caravan::model {

// How an architecture's attention differs from the plainest kind.
struct AttentionVariant {
  // A GGUF has the rows of the query and the key in an order that makes RoPE's pairs adjacent, as a Llama's does.
  bool paired_in_gguf = false;
  bool biases = false;                  // of the query, the key and the value
  bool qk_norm = false;                 // an RMSNorm on each head of the query and the key
  std::optional<double> softmax_scale;  // by default 1 / sqrt(head_dim)
};

class GroupedQueryReader {
 public:
  // Reads the settings that all layers share.
  GroupedQueryReader(const Decoder& decoder, const AttentionVariant& variant);

  GroupedQueryAttention Read(const Tensors& layer) const;

 private:
  const Decoder& decoder_;
  AttentionVariant variant_;
  GroupedQueryAttention shape_;  // without weights
};

}  // namespace caravan::model
