#include "coordinator/plan/cost/work.h"

#include <algorithm>

#include "model/share.h"
#include "model/weights.h"

namespace caravan::plan {
namespace {

void Add(const model::Weight& weight, Precision precision, std::vector<Products>& list) {
  const ProductShape shape{weight.format, precision, weight.rows, weight.cols};
  if (shape.weights() == 0) return;
  auto same = std::ranges::find(list, shape, &Products::shape);
  if (same == list.end()) same = list.insert(same, {shape});
  ++same->count;
  same->bytes += model::StoredBytes(weight);
}

std::vector<Products> ProductsOf(const model::Mlp& mlp, Precision precision) {
  std::vector<Products> list;
  for (const model::Weight* weight : mlp.Matrices()) Add(*weight, precision, list);
  return list;
}

// Returns the matrix products that every token takes part in.
std::vector<Products> DenseProductsOf(const auto& kind, Precision precision) {
  std::vector<Products> list;
  kind.ForEachWeight([&](const model::Weight& weight, const model::WeightUse& use) {
    if (use.role == model::WeightRole::kMatrix && !use.is_piece) Add(weight, precision, list);
    if (use.role == model::WeightRole::kRouter) Add(weight, Precision::kFloat, list);
  });
  return list;
}

LayerWork WorkOfLayer(const model::Layer& layer, Precision precision, KvType kv_type) {
  LayerWork work;
  std::visit(
      [&](const auto& mixer) {
        const auto [kv_cache, recurrent_state] = mixer.MemoryPerSequence(kv_type);
        work.mixer = DenseProductsOf(mixer, precision);
        work.cache = kv_cache;
        work.delta = recurrent_state;
        work.attention_multiply_adds = mixer.AttentionWork().decode;
        work.recurrent_multiply_adds = mixer.AttentionWork().recurrent;
      },
      layer.mixer);
  work.feed_forward =
      std::visit([&](const auto& kind) { return DenseProductsOf(kind, precision); }, layer.feed_forward);
  return work;
}

}  // namespace

ModelWork WorkOf(const model::Model& model, const GroupShare& share, Precision precision, KvType kv_type) {
  ModelWork work{.hidden = model.hidden, .vocabulary = model.vocabulary};
  for (int index = 0; index < model.LayerCount(); ++index) {
    LayerWork& layer = work.layers.emplace_back(WorkOfLayer(model.layers[index], precision, kv_type));
    layer.exchanges = model::ExchangesOf(model, index, share);
    const model::RoutedMlp* routed = model.layers[index].Routed();
    if (routed == nullptr) continue;
    work.experts = routed->routing.experts;
    work.used_experts = routed->routing.top_k;
    work.first_local_expert = routed->first_expert;
    work.local_experts = static_cast<int>(routed->experts.size());
    if (!routed->experts.empty()) layer.expert = ProductsOf(routed->experts.front(), precision);
    if (!routed->shared_pieces) continue;
    work.shared_pieces = &*routed->shared_pieces;
    layer.piece = ProductsOf(work.shared_pieces->pieces.front(), precision);
  }
  Add(model.head, precision, work.head);
  return work;
}

}  // namespace caravan::plan
