// The values of a checkpoint's weights.
#pragma once

#include <vector>

#include "model/memory/mapped_weights.h"
#include "model/weights.h"
#include "tests/support/status.h"

namespace caravan::test {

inline std::vector<const Weight*> AllWeights(const Checkpoint& checkpoint) {
  return StageWeights(checkpoint.model(), {0, checkpoint.model().LayerCount()});
}

// Row after row.
inline std::vector<float> Decoded(const Checkpoint& checkpoint, const Weight& weight) {
  const MappedWeights mapped = Must(MappedWeights::Map(checkpoint, std::vector{&weight}));
  std::vector<float> values(static_cast<size_t>(weight.rows) * weight.cols);
  for (int row = 0; row < weight.rows; ++row) {
    DecodeRow(mapped.View(weight), row, std::span(values).subspan(static_cast<size_t>(row) * weight.cols, weight.cols));
  }
  return values;
}

// The stored values of each weight, in the order of the walk.
inline std::vector<std::string> StoredValues(const Checkpoint& checkpoint) {
  const MappedWeights mapped = Must(MappedWeights::Map(checkpoint, AllWeights(checkpoint)));
  std::vector<std::string> values;
  for (const Weight* weight : AllWeights(checkpoint)) {
    values.emplace_back(reinterpret_cast<const char*>(mapped.View(*weight).values), weight->values.bytes);
  }
  return values;
}

}  // namespace caravan::test
