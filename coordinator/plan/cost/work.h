// The computation in a worker's share of a model, broken down into the operations that the planner has timings for.
#pragma once

#include <cstdint>
#include <vector>

#include "base/inference/stage_spec.h"
#include "kernels/cache.h"
#include "kernels/format.h"

namespace caravan::model {
struct Model;
struct SharedPieces;
}  // namespace caravan::model

namespace caravan::plan {

// The properties of a matrix that decide how fast the kernels multiply by it.
struct ProductShape {
  const kernels::Format* format = nullptr;
  Precision precision = Precision::kFast;
  int rows = 0;
  int cols = 0;

  int64_t weights() const { return int64_t{rows} * cols; }
  bool operator==(const ProductShape&) const = default;
};

// Matrices of one shape.
struct Products {
  ProductShape shape;
  int count = 0;
  int64_t bytes = 0;  // of all of them
};

struct LayerWork {
  std::vector<Products> mixer;
  std::vector<Products> feed_forward;   // without the routed experts, or a shared expert that is in pieces
  std::vector<Products> expert;         // any one routed expert
  std::vector<Products> piece;          // any one piece of the shared expert
  int64_t attention_multiply_adds = 0;  // for one token and one cached position
  int64_t recurrent_multiply_adds = 0;  // for one token
  kernels::CacheShape cache;
  kernels::DeltaShape delta;
  std::vector<int> exchanges;  // as ExchangesOf() gives them
};

struct ModelWork {
  std::vector<LayerWork> layers;
  std::vector<Products> head;
  int hidden = 0;
  int vocabulary = 0;

  // These describe each layer that has routed experts.
  int experts = 0;
  int used_experts = 0;
  int first_local_expert = 0;
  int local_experts = 0;
  const model::SharedPieces* shared_pieces = nullptr;  // in the model, if it has one
};

// `model` is the member's share, as ShareOf() returns it for `share`.
ModelWork WorkOf(const model::Model& model, const GroupShare& share, Precision precision, KvType kv_type);

}  // namespace caravan::plan
