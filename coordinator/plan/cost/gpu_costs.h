// Estimates the GPU memory that any range of a model's layers needs.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/stage_spec.h"

namespace caravan::model {
struct Model;
}  // namespace caravan::model

namespace caravan::plan {

// The memory of the driver's context, the kernels and their graphs. GpuShare::bytes does not include it.
inline constexpr int64_t kGpuContextBytes = 640'000'000;

// `model` is the worker's share, and must outlive this object.
class GpuCosts {
 public:
  GpuCosts(const model::Model& model, Precision precision);

  // Returns the worker's peak GPU memory: context, weights, KV cache and scratch.
  int64_t PlannedBytes(const StageSpec& spec) const;

  // Returns how many of the stage's MoE layers can have their experts on the GPU within `memory_bytes`.
  int ExpertLayersWithin(StageSpec spec, int64_t memory_bytes) const;

 private:
  struct LayerBytes {
    int64_t dense = 0;
    int64_t experts = 0;
    int64_t streaming_buffer = 0;  // the buffer through which the layer's experts are streamed, if they stay in RAM
    int64_t staged = 0;            // for each token, the widest input of a matrix product
    int64_t scratch = 0;           // for each token, the scratch inside one operation
  };

  const model::Model& model_;
  std::vector<LayerBytes> layers_;
  int64_t head_bytes_ = 0;
};

}  // namespace caravan::plan
