// The constants of the operations that models are made of.
#pragma once

#include <vector>

namespace caravan {

struct Rope {
  std::vector<double> frequencies;  // one for each rotated pair; none for a model without positions
  bool adjacent = true;             // pairs are (2i, 2i + 1); otherwise (i, i + pairs)
  float amplitude = 1;
};

// Joins the two halves of a gated feed-forward.
struct Activation {
  enum class Kind {
    kSilu,  // silu(gate) * up
    kSitu,  // gate_cap * tanh(gate / gate_cap) * sigmoid(gate) * up_cap * tanh(up / up_cap)
  };
  Kind kind = Kind::kSilu;
  float gate_cap = 0;
  float up_cap = 0;
};

// Chooses and weighs a token's experts.
struct Routing {
  enum class Score { kSigmoid, kSoftmax };
  int experts = 0;
  int used = 0;
  Score score = Score::kSigmoid;
  bool normalize = false;  // the chosen scores are divided by their sum
  float scale = 1;
  int groups = 1;  // experts come from the `kept_groups` whose two best biased scores have the largest sum
  int kept_groups = 1;
  int first_held = 0;  // a member of a group holds some experts from this one on, and leaves the others to its peers
};

}  // namespace caravan
