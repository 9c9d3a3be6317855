// The keys and tensors that `quantize` writes for a model. They are recorded while the checkpoint is read, so that an
// architecture states each name once for both reading and writing.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/metadata.h"
#include "model/model.h"

namespace caravan::model {

// A tensor to write, and the checkpoint's weights that it is made from.
struct TensorConversion {
  enum class Change {
    kNone,
    kTransposed,    // each part is transposed
    kPairedHalves,  // the two halves of each head of `head_dim` rows are interleaved, so RoPE's pairs are adjacent
    kProduct,       // the tensor is the elementwise product of the parts, which are vectors
    kNegatedExp,    // -exp of the part's first values
    kComputed,      // the tensor has no parts, and holds `values`
  };

  std::string name;
  std::vector<int64_t> shape;  // row-major
  std::vector<Weight> parts;   // concatenated in this order
  Change change = Change::kNone;
  int head_dim = 0;
  std::vector<float> values;
};

struct ExportMap {
  Metadata::Values keys;  // the GGUF keys. The tokenizer's are included only if the checkpoint is a GGUF
  std::vector<TensorConversion> gguf_tensors;
  std::vector<TensorConversion>
      safetensors_tensors;  // a safetensors checkpoint's tensors, unchanged and under their own names
};

}  // namespace caravan::model
