// The values of a checkpoint's weights.
#pragma once

#include <vector>

#include "model/memory/mapped_weights.h"
#include "model/weights.h"
#include "tests/support/status.h"

namespace caravan::test {

inline std::vector<const model::Weight*> AllWeights(const model::Checkpoint& checkpoint) {
  return model::StageWeights(checkpoint.model(), {0, checkpoint.model().LayerCount()});
}

// Returns the dequantized values in row-major order.
inline std::vector<float> Decoded(const model::Checkpoint& checkpoint, const model::Weight& weight) {
  const model::MappedWeights mapped = Must(model::MappedWeights::Map(checkpoint, std::vector{&weight}));
  std::vector<float> values(static_cast<size_t>(weight.rows) * weight.cols);
  for (int row = 0; row < weight.rows; ++row) {
    kernels::DecodeRow(mapped.View(weight), row,
                       std::span(values).subspan(static_cast<size_t>(row) * weight.cols, weight.cols));
  }
  return values;
}

// Returns the stored bytes of each weight, in the order of AllWeights().
inline std::vector<std::string> StoredValues(const model::Checkpoint& checkpoint) {
  const model::MappedWeights mapped = Must(model::MappedWeights::Map(checkpoint, AllWeights(checkpoint)));
  std::vector<std::string> values;
  for (const model::Weight* weight : AllWeights(checkpoint)) {
    values.emplace_back(reinterpret_cast<const char*>(mapped.View(*weight).values), weight->values.bytes);
  }
  return values;
}

}  // namespace caravan::test
