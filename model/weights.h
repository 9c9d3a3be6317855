// Iterates over a model's weights, and adds up their costs.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/inference/types.h"
#include "model/model.h"

namespace caravan::model {

void ForEachWeight(const Layer& layer, const WeightVisitor& visit);

// Visits the weights of a stage: its layers', the embedding if it is first, and the output norm and head if it is last.
// A stage that is both visits a tied matrix once, as the head.
void ForEachWeight(const Model& model, LayerRange layers, const WeightVisitor& visit);

// Returns the same weights, as pointers into `model`.
std::vector<const Weight*> StageWeights(const Model& model, LayerRange layers);

// Returns the extents of the values and scales of the three matrices. Those that do not exist are empty.
std::array<Extent, 6> ExtentsOf(const Mlp& mlp);

// `address_of` says where an Extent's bytes are in memory.
kernels::Matrix MatrixOf(const Weight& weight, const auto& address_of) {
  return {.format = weight.format,
          .rows = weight.rows,
          .cols = weight.cols,
          .values = address_of(weight.values),
          .scales = weight.scales.bytes == 0 ? nullptr : address_of(weight.scales),
          .scale_row = weight.scale_row};
}

// Returns the size of the values and the scales. The sizes of a tensor's row slices add up to the tensor's.
int64_t StoredBytes(const Weight& weight);

// Each `expert_` figure is the routed experts' part of the figure before it.
struct WeightCost {
  int64_t parameters = 0;
  int64_t bytes = 0;
  int64_t expert_bytes = 0;
  int64_t read_bytes = 0;  // to decode one token
  int64_t expert_read_bytes = 0;
  int64_t multiply_adds = 0;  // for one token, without attention over the cache
  int64_t expert_multiply_adds = 0;

  WeightCost& operator+=(const WeightCost& other);
  bool operator==(const WeightCost&) const = default;
};

WeightCost LayerCost(const Layer& layer);
WeightCost EmbeddingCost(const Model& model);
WeightCost HeadCost(const Model& model);  // with the output norm

// Returns the sum of those costs over a stage, with a tied matrix counted once. It visits every expert, so a search
// over many layer ranges should add up the parts itself.
WeightCost StageCost(const Model& model, LayerRange layers);

bool HasTiedHead(const Model& model);

}  // namespace caravan::model
