#include "coordinator/plan/cost/work.h"

#include <algorithm>

#include "model/memory/scratch.h"
#include "model/share.h"
#include "model/weights.h"

namespace caravan {
namespace {

void Add(const Weight& weight, Precision precision, std::vector<Products>& list) {
  const ProductShape shape{weight.format, precision, weight.rows, weight.cols};
  if (shape.weights() == 0) return;
  auto same = std::ranges::find(list, shape, &Products::shape);
  if (same == list.end()) same = list.insert(same, {shape});
  ++same->count;
  same->bytes += StoredBytes(weight);
}

std::vector<Products> ProductsOf(const Mlp& mlp, Precision precision) {
  std::vector<Products> list;
  for (const Weight* weight : {&mlp.gate, &mlp.up, &mlp.down}) Add(*weight, precision, list);
  return list;
}

bool IsPiece(const Weight& weight, const Layer& layer) {
  const auto* routed = std::get_if<RoutedMlp>(&layer.feed_forward);
  return routed != nullptr && routed->shared_pieces &&
         std::ranges::any_of(routed->shared_pieces->pieces, [&](const Mlp& piece) {
           return &weight == &piece.gate || &weight == &piece.up || &weight == &piece.down;
         });
}

LayerWork WorkOfLayer(const Layer& layer, Precision precision, KvType kv_type) {
  LayerWork work;
  std::vector<Products>* sublayer = &work.mixer;
  ForEachWeight(layer, [&](const Weight& weight, WeightRole role) {
    if (&weight == &layer.feed_forward_norm.gain) sublayer = &work.feed_forward;
    if (role == WeightRole::kMatrix && !IsPiece(weight, layer)) Add(weight, precision, *sublayer);
    if (role == WeightRole::kRouter) Add(weight, Precision::kFloat, *sublayer);
  });
  std::visit(
      [&]<class Mixer>(const Mixer& mixer) {
        if constexpr (std::is_same_v<Mixer, DeltaAttention>) {
          work.delta = DeltaShapeOf(mixer);
        } else {
          work.attention_heads = mixer.heads;
          work.cache = CacheShapeOf(mixer, kv_type);
        }
      },
      layer.mixer);
  return work;
}

}  // namespace

ModelWork WorkOf(const Model& model, const GroupShare& share, Precision precision, KvType kv_type) {
  ModelWork work{.hidden = model.hidden, .vocabulary = model.vocabulary};
  for (int index = 0; index < model.LayerCount(); ++index) {
    LayerWork& layer = work.layers.emplace_back(WorkOfLayer(model.layers[index], precision, kv_type));
    layer.exchanges = ExchangesOf(model, index, share);
    const auto* routed = std::get_if<RoutedMlp>(&model.layers[index].feed_forward);
    if (routed == nullptr) continue;
    work.experts = routed->routing.experts;
    work.used_experts = routed->routing.used;
    work.first_held = routed->routing.first_held;
    work.held_experts = static_cast<int>(routed->experts.size());
    if (!routed->experts.empty()) layer.expert = ProductsOf(routed->experts.front(), precision);
    if (!routed->shared_pieces) continue;
    work.pool = &*routed->shared_pieces;
    layer.piece = ProductsOf(work.pool->pieces.front(), precision);
  }
  Add(model.head, precision, work.head);
  return work;
}

}  // namespace caravan
