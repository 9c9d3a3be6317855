#include "model/architectures/parts/routed_mlp.h"

#include <algorithm>

namespace caravan::model {
namespace {

kernels::Routing ReadRouting(const Config& config, const ExpertNames& names) {
  kernels::Routing routing = ReadTopK(config, names.count, names.used);
  routing.normalize = config.Flag(names.normalize, !config.IsGguf());
  routing.scale = static_cast<float>(config.Positive({"expert_weights_scale", "routed_scaling_factor"},
                                                     config.IsGguf() ? std::optional(1.0) : std::nullopt));

  const std::string_view score = config.IsGguf() ? (config.Count(names.score, 1, 1, 2) == 1 ? "softmax" : "sigmoid")
                                                 : config.Text(names.score, "sigmoid");
  config.Require(score == "sigmoid" || score == "softmax", names.score, "must be sigmoid or softmax");
  routing.score = score == "softmax" ? kernels::Routing::Score::kSoftmax : kernels::Routing::Score::kSigmoid;
  config.Record(names.score, score == "softmax" ? 1 : 2);
  config.Record(names.normalize, routing.normalize);

  constexpr Name kKeptGroups{"expert_group_used_count", "topk_group"};
  const int groups = std::max(config.Count(names.groups, 1, 0), 1);
  const int kept = groups == 1 ? 1 : config.Count(kKeptGroups, {}, 1, groups);
  if (kept == groups) return routing;
  const int group_size = routing.experts / groups;
  config.Require(routing.experts % groups == 0 && group_size >= 2, names.groups,
                 "must divide the experts into groups of two or more");
  config.Require(kept * group_size >= routing.top_k, kKeptGroups, "that leaves fewer experts than a token uses");
  // DeepSeek-V2, which scores with a softmax, ranks groups by their best expert alone.
  config.Require(score == "sigmoid", names.groups, "Caravan supports expert groups only with sigmoid scores");
  routing.groups = groups;
  routing.kept_groups = kept;
  return routing;
}

}  // namespace

bool IsDense(const Config& config, int layer) {
  config.Count({"", "moe_layer_freq"}, 1, 1, 1);
  return layer < config.Count({"leading_dense_block_count", "first_k_dense_replace"}, 0, 0);
}

RoutedMlp ReadRoutedMlp(const Decoder& decoder, const Tensors& layer, const ExpertNames& names, int width) {
  const Config& config = decoder.config();
  const Tensors tensors = layer.Within(names.module);
  RoutedMlp mlp{.routing = ReadRouting(config, names)};
  const int count = mlp.routing.experts;
  mlp.router = tensors.Matrix(kRouter, count, decoder.hidden());
  constexpr Name kBias{"exp_probs_b.bias", "gate.e_score_correction_bias"};
  if (!config.IsGguf() || tensors.Find(kBias) != nullptr) mlp.selection_bias = tensors.Vector(kBias, count);

  const int inner = config.Count(kExpertWidth);
  mlp.experts = ReadExperts(tensors, names.experts, count, width, inner);

  const int64_t shared = config.Count(names.shared, 0, 0);
  config.Record(names.shared, shared);
  if (shared > 0) {
    mlp.shared =
        ReadMlp(tensors.Within({"", "shared_experts."}),
                {{"ffn_gate_shexp", "gate_proj"}, {"ffn_up_shexp", "up_proj"}, {"ffn_down_shexp", "down_proj"}},
                decoder.hidden(), shared * inner);
  }
  return mlp;
}

}  // namespace caravan::model
