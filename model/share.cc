#include "model/share.h"

#include <algorithm>
#include <iterator>

#include "model/layers/partitioner.h"

namespace caravan::model {

Status CheckStageSpec(const Model& model, const StageSpec& spec) {
  constexpr int kMaxPart = 1 << 30;
  if (spec.layers.begin < 0 || spec.layers.size() < 1 || spec.layers.end > model.LayerCount()) {
    return Invalid("layers {}-{} are not among the model's {}", spec.layers.begin, spec.layers.end - 1,
                   model.LayerCount());
  }
  const GroupShare& share = spec.share;
  if (share.size() > kMaxGroupSize || share.member < 0 || share.member >= share.size()) {
    return Invalid("there is no member {} in a group of {}, and a group has 1 to {}", share.member, share.size(),
                   kMaxGroupSize);
  }
  for (const int part : share.parts) {
    if (part < 1 || part > kMaxPart) return Invalid("a member's part is {}, not 1 to {}", part, kMaxPart);
  }
  return OkStatus();
}

Model ShareOf(const Model& model, const GroupShare& share, std::string_view dense_type) {
  const Partitioner partitioner(share, kernels::FindFormat(dense_type));
  const auto split = [&](const auto& kind) { return kind.Split(partitioner); };
  const Slice tokens = VocabularyOf(model, share);

  // Copying the model would copy all the experts. Binding every field by name makes this fail to compile when a field
  // is added, until that field is copied too.
  const auto& [name, architecture, hidden, vocabulary, context, activation, bank_block, embedding, embedding_scale,
               layers, output_score, output_norm, head] = model;
  Model own{name, architecture, hidden, vocabulary, context, activation, bank_block};
  own.embedding = RowsOf(embedding, tokens);
  own.embedding_scale = embedding_scale;
  own.output_score = output_score;
  own.output_norm = output_norm;
  own.head = RowsOf(head, tokens);
  for (const auto& [mixer_norm, mixer, feed_forward_norm, feed_forward, mixer_score, feed_forward_score] : layers) {
    own.layers.push_back({mixer_norm, std::visit<Mixer>(split, mixer), feed_forward_norm,
                          std::visit<FeedForward>(split, feed_forward), mixer_score, feed_forward_score});
  }
  return own;
}

Slice VocabularyOf(const Model& model, const GroupShare& share) {
  return PartOf(model.vocabulary, kRowUnit, share.parts, share.member);
}

std::vector<int> ExchangesOf(const Model& model, int layer, const GroupShare& share) {
  if (share.size() == 1) return {};
  std::vector<int> widths;
  model.layers[layer].ForEachSublayer([&](const auto& kind) {
    std::ranges::copy(kind.InnerExchanges(share), std::back_inserter(widths));
    widths.push_back(model.hidden);
  });
  return widths;
}

}  // namespace caravan::model
