// Where one matrix or vector of a model lies in its checkpoint, and how the model uses it.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/format.h"

namespace caravan::model {

// Bytes of one of the checkpoint's files.
struct Extent {
  int file = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Extent&) const = default;
};

// A matrix of shape [rows, cols], which maps `cols` inputs to `rows` outputs. A vector is one row.
struct Weight {
  const kernels::Format* format = nullptr;
  int rows = 0;
  int cols = 0;
  Extent values;
  Extent scales;      // as in Matrix
  int scale_row = 0;  // as in Matrix

  // A member of a group has slices of matrices (see share.h).
  int first_row = 0;    // where the slice starts in the whole matrix
  int first_col = 0;    // likewise
  int stored_cols = 0;  // if not 0, the extents hold rows this long, and the slice's columns have to be copied out

  bool empty() const { return rows == 0; }
};

// An RMSNorm.
struct Norm {
  Weight gain;
  float epsilon = 0;
  int groups = 1;   // equal slices of the input, each of which is normalized separately
  float scale = 1;  // multiplies every gain
};

enum class WeightRole {
  kEmbedding,  // a token reads one row
  kVector,     // gains, biases and convolution taps: read by every token, element by element
  kRouter,     // multiplied by every token, to choose its experts
  kMatrix,     // multiplied by every token
  kExpert,     // multiplied by the tokens that are routed to it
};

struct WeightUse {
  WeightRole role = WeightRole::kMatrix;

  // For the quantizer. A sublayer lists the matrices that feed an output matrix, and then that one.
  bool is_output = false;         // its result is added to the residual stream
  double sensitivity = 1;         // how much its relative error matters, beside the same error in the output matrix
  bool after_activation = false;  // its inputs are a feed-forward's activations, a few of which can be huge

  bool transposed_at_load = false;  // a worker multiplies by a transposed copy, so `dense_type` leaves it alone
  bool is_piece = false;            // one of SharedPieces, which the members of a group take turns to compute
};

inline constexpr WeightUse kVectorUse{.role = WeightRole::kVector};
inline constexpr WeightUse kOutputUse{.is_output = true};

// Keys and values serve several heads or tokens, so their errors average out less than other errors do.
inline constexpr WeightUse kKeyOrValueUse{.sensitivity = 2};

using WeightVisitor = std::function<void(const Weight&, const WeightUse&)>;

}  // namespace caravan::model
