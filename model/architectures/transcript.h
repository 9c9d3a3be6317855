// How a model is written. Describing a checkpoint leaves this behind, so each name is spelled once for both purposes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/metadata.h"
#include "model/model.h"

namespace caravan::model {

// A tensor to write, and the checkpoint's weights that it is made from.
struct Recipe {
  enum class Change {
    kNone,
    kTransposed,    // each part is
    kPairedHalves,  // in each head of `head_dim` rows, row i of its second half comes to follow row i of its first
    kProduct,       // the parts are vectors, and it is their elementwise product
    kNegatedExp,    // -exp of the part's first values
    kComputed,      // it has no parts, but `values`
  };

  std::string name;
  std::vector<int64_t> shape;  // row-major
  std::vector<Weight> parts;   // one after another
  Change change = Change::kNone;
  int head_dim = 0;
  std::vector<float> values;
};

struct Transcript {
  Metadata::Values keys;  // of the GGUF form. Those of the tokenizer are there only if the checkpoint is a GGUF
  std::vector<Recipe> gguf_tensors;
  std::vector<Recipe> own_tensors;  // of a safetensors checkpoint, under its names and unchanged
};

}  // namespace caravan::model
