// DeepSeek-V3 and the Kimi K2 family: latent attention, and routed experts after the first layers.
#include "model/architectures/describe.h"
#include "model/architectures/parts/latent_attention.h"
#include "model/architectures/parts/rope.h"
#include "model/architectures/parts/routed_mlp.h"

namespace caravan::model {
namespace {

constexpr ExpertNames kExperts{
    .module = {"", "mlp."},
    .count = {"expert_count", "n_routed_experts"},
    .used = kExpertsUsed,
    .shared = {"expert_shared_count", "n_shared_experts"},
    .groups = {"expert_group_count", "n_group"},
    .score = {"expert_gating_func", "scoring_func"},
    .normalize = {"expert_weights_norm", "norm_topk_prob"},
};

}  // namespace

Model DescribeDeepseek(const Config& config, const Tensors& tensors) {
  Decoder decoder(config, tensors);
  decoder.RequireActivation("silu");
  config.RefuseIfSet({"attention.temperature_scale", "llama_4_scaling.beta"}, "attention that sharpens with position");
  constexpr Name kMethod{"", "topk_method"};
  config.Require(config.Text(kMethod, "noaux_tc") == "noaux_tc", kMethod, "Caravan supports only noaux_tc");

  const bool adjacent = config.Flag({"", "rope_interleave"}, true);
  const RopeConfig rope_config = ReadRopeConfig(decoder, decoder.HeadDim(kRopeDim), adjacent);
  decoder.ForEachLayer([&](int index, Layer& layer, const Tensors& own) {
    layer.mixer = ReadLatentAttention(decoder, own, rope_config);
    if (IsDense(config, index)) {
      layer.feed_forward = decoder.ReadDenseMlp(own);
    } else {
      layer.feed_forward = ReadRoutedMlp(decoder, own, kExperts, decoder.hidden());
    }
  });
  return std::move(decoder.model());
}

}  // namespace caravan::model
