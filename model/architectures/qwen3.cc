// Qwen3, dense and with experts: grouped-query attention with QK-norm, and softmax routing with no shared expert.

#include <algorithm>

#include "model/architectures/describe.h"
#include "model/architectures/parts/experts.h"
#include "model/architectures/parts/grouped_query_attention.h"

namespace caravan::model {
namespace {

FeedForward ReadDense(const Decoder& decoder, int /*index*/, const Tensors& layer) {
  return decoder.ReadDenseMlp(layer);
}

// A GGUF has no setting for which layers have experts, so there the presence of a router decides.
bool HasExperts(const Config& config, int index, const Tensors& layer) {
  if (config.IsGguf()) return layer.HasModule(kRouter);
  constexpr Name kDenseLayers{"", "mlp_only_layers"};
  if (config.Has(kDenseLayers) && std::ranges::count(config.List(kDenseLayers), index) > 0) return false;
  return (index + 1) % config.Count({"", "decoder_sparse_step"}, 1) == 0;
}

FeedForward ReadMixture(const Decoder& decoder, int index, const Tensors& layer) {
  const Config& config = decoder.config();
  if (!HasExperts(config, index, layer)) return decoder.ReadDenseMlp(layer);

  // transformers 5 saves the number of experts under another key than the published checkpoints have.
  const Name count = config.Either({"expert_count", "num_experts"}, {"", "num_local_experts"});
  RoutedMlp mlp{.routing = ReadTopK(config, count, kExpertsUsed)};
  mlp.routing.score = kernels::Routing::Score::kSoftmax;

  // llama.cpp's converter writes no key for this, and llama.cpp always normalizes, as all published models do.
  constexpr Name kNormalize{"expert_weights_norm", "norm_topk_prob"};
  mlp.routing.normalize = config.Flag(kNormalize, config.IsGguf());
  config.Record(kNormalize, mlp.routing.normalize);

  const Tensors tensors = layer.Within({"", "mlp."});
  mlp.router = tensors.Matrix(kRouter, mlp.routing.experts, decoder.hidden());
  mlp.experts = ReadExperts(tensors, {}, mlp.routing.experts, decoder.hidden(), config.Count(kExpertWidth));
  return mlp;
}

Model Describe(const Config& config, const Tensors& tensors,
               FeedForward (*read_feed_forward)(const Decoder&, int index, const Tensors&)) {
  Decoder decoder(config, tensors);
  decoder.RequireActivation("silu");
  const GroupedQueryReader attention(decoder, {.qk_norm = true});
  decoder.ForEachLayer([&](int index, Layer& layer, const Tensors& own) {
    layer.mixer = attention.Read(own);
    layer.feed_forward = read_feed_forward(decoder, index, own);
  });
  return std::move(decoder.model());
}

}  // namespace

Model DescribeQwen3(const Config& config, const Tensors& tensors) { return Describe(config, tensors, ReadDense); }

Model DescribeQwen3Moe(const Config& config, const Tensors& tensors) { return Describe(config, tensors, ReadMixture); }

}  // namespace caravan::model
