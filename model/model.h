// One description of a model, whichever file it came from: its structure, and where each weight lies.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/format.h"
#include "kernels/parameters.h"

namespace caravan {

// Bytes of one of the checkpoint's files.
struct Extent {
  int file = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Extent&) const = default;
};

// A matrix of shape [rows, cols], which maps `cols` inputs to `rows` outputs. A vector is one row.
struct Weight {
  const Format* format = nullptr;
  int rows = 0;
  int cols = 0;
  Extent values;
  Extent scales;      // as in Matrix
  int scale_row = 0;  // as in Matrix

  // A member of a group has slices of matrices (see share.h).
  int first_row = 0;    // where it starts in the whole matrix
  int first_col = 0;    // likewise
  int stored_cols = 0;  // if not 0, the extents are of rows this long, and its own columns have to be copied out

  bool empty() const { return rows == 0; }
};

struct Norm {
  Weight gain;
  float epsilon = 0;
  int groups = 1;  // equal slices, each with its own mean square
};

struct GroupedQueryAttention {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  Weight query, key, value, output;
  std::vector<Weight> biases;  // none, or vectors that are added to the query, the key and the value
};

// Multi-head latent attention (MLA).
struct LatentAttention {
  int heads = 0;
  int latent_dim = 0;
  int nope_dim = 0;  // a head's query is `nope_dim` values, then `rope_dim`
  int rope_dim = 0;
  int value_dim = 0;
  float softmax_scale = 0;
  Weight query_down;
  Norm query_norm;
  Weight query_up;
  Weight kv_down;
  Norm kv_norm;
  std::vector<Weight> key_up;  // by head: [latent_dim, nope_dim] if `key_up_transposed`, else [nope_dim, latent_dim]
  bool key_up_transposed = false;
  std::vector<Weight> value_up;  // by head: [value_dim, latent_dim]
  std::optional<Weight> gate;    // its sigmoid multiplies the heads' output
  Weight output;
};

// Kimi Delta Attention (KDA).
struct DeltaAttention {
  int heads = 0;
  int head_dim = 0;
  int conv_taps = 0;
  float decay_floor = 0;  // the lower bound of the log decay
  Weight query, key, value;
  Weight query_conv, key_conv, value_conv;  // [heads * head_dim, conv_taps]
  Weight decay_down, decay_up, decay_bias;
  Weight decay_rate;              // its first `heads` values count
  bool decay_rate_is_log = true;  // holds A_log; otherwise -exp(A_log)
  Weight beta, gate;
  Norm output_norm;  // of one head
  Weight output;
};

struct Mlp {
  Weight gate, up, down;
};

// Experts that work in a space narrower than the residual stream.
struct ExpertLatent {
  Weight down;
  Norm norm;
  Weight up;
};

// A shared expert cut into equal pieces, whose outputs add up to its own.
struct SharedPieces {
  std::vector<Mlp> pieces;
  double cost = 0;  // of one, in routed experts
};

struct RoutedMlp {
  Routing routing;
  Weight router;
  std::optional<Weight> selection_bias;
  std::vector<Mlp> experts;
  std::optional<Mlp> shared;
  std::optional<ExpertLatent> latent;
  std::optional<SharedPieces> shared_pieces;  // in place of `shared`, in a group that evens out its work
};

// The vector that scores the entries of a block bank: the elementwise product of one or two stored vectors.
struct BankScore {
  std::vector<Weight> factors;
};

struct Layer {
  Norm mixer_norm;
  std::variant<GroupedQueryAttention, LatentAttention, DeltaAttention> mixer;
  Norm feed_forward_norm;
  std::variant<Mlp, RoutedMlp> feed_forward;
  BankScore mixer_score, feed_forward_score;  // empty without a bank
};

struct Model {
  std::string name;
  std::string architecture;
  int hidden = 0;
  int vocabulary = 0;
  int context = 0;
  Rope rope;
  Activation activation;
  int bank_block = 0;  // layers in a block of the residual bank; 0 where residuals are simply summed
  Weight embedding;
  std::vector<Layer> layers;
  BankScore output_score;
  Norm output_norm;
  Weight head;  // the embedding again where the two are tied

  int LayerCount() const { return static_cast<int>(layers.size()); }

  // The vectors of `hidden` floats that each token carries into `layer`: the running sum, and the bank.
  int VectorsBefore(int layer) const { return 1 + (bank_block == 0 ? 0 : (layer + bank_block - 1) / bank_block); }
};

}  // namespace caravan
