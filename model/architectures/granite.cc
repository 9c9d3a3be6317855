// IBM's Granite 3, dense and with experts: a Llama with constant factors on its embedding, its attention scores, its
// sublayers' outputs and its logits.

#include <optional>

#include "model/architectures/describe.h"
#include "model/architectures/parts/experts.h"
#include "model/architectures/parts/grouped_query_attention.h"

namespace caravan::model {
namespace {

constexpr ExpertTensorNames kExperts{.gate = "w1", .up = "w3", .down = "w2"};
constexpr ExpertTensorNames kPublishedExperts{.gate = "w1",
                                              .up = "w3",
                                              .down = "w2",
                                              .stacked_gate_up = "input_linear.weight",
                                              .stacked_down = "output_linear.weight"};

// The model adds r times each sublayer's output to the residual stream. Caravan keeps the stream divided by r instead,
// which needs no work in any layer: the embedding is divided once, and an RMSNorm of the divided stream gives the same
// result if its epsilon is divided by r squared. The factor on the logits is folded into the last norm's gains.
void ApplyFactors(const Config& config, Model& model) {
  const double residual = config.Positive({"residual_scale", "residual_multiplier"}, 1);
  const auto adjust = [&](Norm& norm) { norm.epsilon = static_cast<float>(norm.epsilon / (residual * residual)); };
  for (Layer& layer : model.layers) {
    adjust(layer.mixer_norm);
    adjust(layer.feed_forward_norm);
  }
  adjust(model.output_norm);
  model.embedding_scale =
      static_cast<float>(config.Positive({"embedding_scale", "embedding_multiplier"}, 1) / residual);

  constexpr Name kLogitDivisor{"logit_scale", "logits_scaling"};
  const double logit_divisor = config.Positive(kLogitDivisor, 1);
  config.Record(kLogitDivisor, logit_divisor);  // llama.cpp requires the key
  model.output_norm.scale = static_cast<float>(1 / logit_divisor);
}

// Without the setting, transformers leaves the scores as they are, and llama.cpp gives them the usual scale.
std::optional<double> ReadSoftmaxScale(const Config& config) {
  constexpr Name kScale{"attention.scale", "attention_multiplier"};
  if (config.IsGguf() && !config.Has(kScale)) return std::nullopt;
  const double scale = config.Positive(kScale, 1);
  config.Record(kScale, scale);
  return scale;
}

FeedForward ReadDense(const Decoder& decoder, const Tensors& layer) { return decoder.ReadDenseMlp(layer); }

// A softmax over the top-k logits equals a softmax over all of them that is normalized again.
FeedForward ReadMixture(const Decoder& decoder, const Tensors& layer) {
  const Config& config = decoder.config();
  RoutedMlp mlp{.routing = ReadTopK(config, {"expert_count", "num_local_experts"}, kExpertsUsed)};
  mlp.routing.score = kernels::Routing::Score::kSoftmax;
  mlp.routing.normalize = true;

  // transformers 5 has other names than the published checkpoints, and can save with either.
  const Tensors tensors = layer.Within({"", "block_sparse_moe."});
  const Name router{kRouter.gguf, tensors.HasModule({kRouter.gguf, "router"}) ? "router" : "router.layer"};
  const bool published = tensors.HasModule({"", "input_linear"});
  mlp.router = tensors.Matrix(router, mlp.routing.experts, decoder.hidden());
  mlp.experts = ReadExperts(tensors, published ? kPublishedExperts : kExperts, mlp.routing.experts, decoder.hidden(),
                            config.Count({"feed_forward_length", "intermediate_size"}));
  return mlp;
}

Model Describe(const Config& config, const Tensors& tensors,
               FeedForward (*read_feed_forward)(const Decoder&, const Tensors&)) {
  // llama.cpp's converter gives some Granite 4 models these architectures, and marks those without RoPE by this key.
  constexpr Name kHasRope{"rope.scaling.finetuned", ""};
  config.Require(config.Flag(kHasRope, true), kHasRope, "Caravan runs Granite only with RoPE");

  Decoder decoder(config, tensors);
  decoder.RequireActivation("silu");
  const GroupedQueryReader attention(decoder, {.paired_in_gguf = true, .softmax_scale = ReadSoftmaxScale(config)});
  decoder.ForEachLayer([&](int, Layer& layer, const Tensors& own) {
    layer.mixer = attention.Read(own);
    layer.feed_forward = read_feed_forward(decoder, own);
  });
  ApplyFactors(config, decoder.model());
  return std::move(decoder.model());
}

}  // namespace

Model DescribeGranite(const Config& config, const Tensors& tensors) { return Describe(config, tensors, ReadDense); }

Model DescribeGraniteMoe(const Config& config, const Tensors& tensors) {
  return Describe(config, tensors, ReadMixture);
}

}  // namespace caravan::model
