// What any run of a model's layers takes of a GPU's memory.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/stage_spec.h"

namespace caravan::model {
struct Model;
}  // namespace caravan::model

namespace caravan::plan {

// The driver's context, the kernels and their graphs, which are no part of GpuShare::bytes.
inline constexpr int64_t kGpuContextBytes = 640'000'000;

// `model` is the worker's share, and must outlive it.
class GpuCosts {
 public:
  GpuCosts(const model::Model& model, Precision precision);

  // The most that a worker holds on its GPU: context, weights, cache and scratch.
  int64_t PlannedBytes(const StageSpec& spec) const;

  // How many of a stage's layers with routed experts can have them within `memory_bytes`.
  int ExpertLayersWithin(StageSpec spec, int64_t memory_bytes) const;

 private:
  struct LayerBytes {
    int64_t dense = 0;
    int64_t experts = 0;
    int64_t visitors = 0;  // the room that its experts need to visit from RAM
    int64_t staged = 0;    // for each token, as the input of a product
    int64_t scratch = 0;   // for each token, inside one operation
  };

  const model::Model& model_;
  std::vector<LayerBytes> layers_;
  int64_t head_bytes_ = 0;
};

}  // namespace caravan::plan
