// The constants of the operations that models are made of.
#pragma once

#include <vector>

namespace caravan::kernels {

struct Rope {
  std::vector<double> frequencies;  // one for each rotated pair; none for a model without positions
  bool adjacent = true;             // pairs are (2i, 2i + 1); otherwise (i, i + pairs)
  float amplitude = 1;

  bool operator==(const Rope&) const = default;
};

// The function that combines the gate and up projections of a feed-forward.
struct Activation {
  enum class Kind {
    kSilu,  // silu(gate) * up
    kSitu,  // gate_cap * tanh(gate / gate_cap) * sigmoid(gate) * up_cap * tanh(up / up_cap)
  };
  Kind kind = Kind::kSilu;
  float gate_cap = 0;
  float up_cap = 0;
};

// How a router's logits become a token's top-k experts and their weights.
struct Routing {
  enum class Score { kSigmoid, kSoftmax };
  int experts = 0;
  int top_k = 0;
  Score score = Score::kSigmoid;
  bool normalize = false;  // the chosen scores are divided by their sum
  float scale = 1;
  int groups = 1;  // experts come from the `kept_groups` whose two best biased scores have the largest sum
  int kept_groups = 1;
};

}  // namespace caravan::kernels
