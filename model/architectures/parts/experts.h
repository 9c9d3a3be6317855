// Reads what every mixture of experts has, in each of the ways that checkpoints store it.
#pragma once

#include <string_view>
#include <vector>

#include "model/architectures/parts/decoder.h"

namespace caravan::model {

inline constexpr Name kRouter{"ffn_gate_inp", "gate"};
inline constexpr Name kExpertsUsed{"expert_used_count", "num_experts_per_tok"};
inline constexpr Name kExpertWidth{"expert_feed_forward_length", "moe_intermediate_size"};

// The names of a layer's routed experts in safetensors. A GGUF's are the same for every architecture.
struct ExpertTensorNames {
  // The names of each expert's own modules, which follow "experts.N.".
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";

  // The names of the two tensors that hold all experts, in checkpoints that stack them. Each expert's gate rows come
  // before its up rows.
  std::string_view stacked_gate_up = "experts.gate_up_proj";
  std::string_view stacked_down = "experts.down_proj";
};

// Reads the number of experts and the top-k. The other fields are left for the architecture to set.
kernels::Routing ReadTopK(const Config& config, Name count, Name used);

// Reads `count` experts, each with hidden size `outer` and intermediate size `inner`.
std::vector<Mlp> ReadExperts(const Tensors& tensors, const ExpertTensorNames& names, int count, int outer, int inner);

}  // namespace caravan::model
