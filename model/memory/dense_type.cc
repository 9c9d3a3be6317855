#include "model/memory/dense_type.h"

#include "base/status.h"
#include "model/weights.h"

namespace caravan::model {

bool Shrinks(const Weight& weight, const kernels::Format& format) {
  if (weight.empty() || weight.cols % format.block_values != 0) return false;
  if (weight.stored_cols % format.block_values != 0) return false;  // all members of a group must agree
  return format.RowBytes(weight.cols) < weight.format->RowBytes(weight.cols);
}

std::vector<const Weight*> WeightsToConvert(const Model& model, LayerRange layers, const kernels::Format& format) {
  const Weight* tied_head = HasTiedHead(model) ? &model.head : nullptr;
  std::vector<const Weight*> weights;
  ForEachWeight(model, layers, [&](const Weight& weight, const WeightUse& use) {
    if (use.role != WeightRole::kMatrix || use.transposed_at_load || &weight == tied_head) return;
    if (Shrinks(weight, format)) weights.push_back(&weight);
  });
  return weights;
}

Model WithDenseType(Model model, std::string_view dense_type) {
  if (dense_type.empty()) return model;
  const kernels::Format* format = kernels::FindFormat(dense_type);
  CARAVAN_CHECK(format != nullptr);
  for (const Weight* found : WeightsToConvert(model, {0, model.LayerCount()}, *format)) {
    auto& weight = const_cast<Weight&>(*found);  // it is part of our copy
    weight.format = format;
    weight.values.bytes = weight.rows * format->RowBytes(weight.cols);
    weight.scales = {};
    weight.scale_row = 0;
  }
  return model;
}

}  // namespace caravan::model
