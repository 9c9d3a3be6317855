// The quantized matrices of safetensors checkpoints, which keep values and scales in two tensors.
#pragma once

#include <optional>
#include <string>

#include "model/architectures/parts/tensor_table.h"

namespace caravan::model {

// Each module's format is detected from its own tensors, since a configuration's list of unquantized modules can be
// wrong.
class ScaledMatrices {
 public:
  explicit ScaledMatrices(TensorTable& table);

  // Returns nullopt if the module is not stored as values and scales.
  std::optional<Weight> Claim(const std::string& module, int rows, int cols);

 private:
  enum class ScaleOrder { kLinear, kTiled };

  Weight ClaimPacked(const std::string& module, const Tensor& values, int rows, int cols);
  Weight ClaimBlockFp8(const Tensor& values, const Tensor& scales, int rows, int cols);
  Weight ClaimMxfp8(const std::string& module, const Tensor& values, const Tensor& scales, int rows, int cols);
  std::optional<ScaleOrder> DeclaredOrder(const std::string& module, const Tensor& values);
  Weight Pair(std::string_view format, const Tensor& values, const Tensor& scales, int rows, int cols);
  Weight RefusePair(const Tensor& values, const Tensor& scales);

  TensorTable& table_;
  Metadata comfy_layers_;
  std::optional<ScaleOrder> configured_order_;
};

}  // namespace caravan::model
