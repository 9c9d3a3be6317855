#include "model/weights.h"

#include "model/slice.h"

namespace caravan::model {
namespace {

using enum WeightRole;

void ForEachInputWeight(const BankScore& score, const Norm& norm, const WeightVisitor& visit) {
  for (const Weight& factor : score.factors) visit(factor, kVectorUse);
  visit(norm.gain, kVectorUse);
}

void ForEachHeadWeight(const Model& model, const WeightVisitor& visit) {
  ForEachInputWeight(model.output_score, model.output_norm, visit);
  visit(model.head, {});
}

// Counts every expert as read.
WeightVisitor AddingTo(WeightCost& cost) {
  return [&cost](const Weight& weight, const WeightUse& use) {
    if (weight.empty()) return;
    const WeightRole role = use.role;
    const int64_t values = int64_t{weight.rows} * weight.cols;
    const int64_t bytes = StoredBytes(weight);
    cost.parameters += values;
    cost.bytes += bytes;
    cost.read_bytes += role == kEmbedding ? bytes / weight.rows : bytes;
    if (role != kEmbedding && role != kVector) cost.multiply_adds += values;
    if (role == kExpert) {
      cost.expert_bytes += bytes;
      cost.expert_read_bytes += bytes;
      cost.expert_multiply_adds += values;
    }
  };
}

bool HoldsSeparateEmbedding(const Model& model, LayerRange layers) {
  return layers.begin == 0 && !(layers.end == model.LayerCount() && HasTiedHead(model));
}

}  // namespace

void ForEachWeight(const Layer& layer, const WeightVisitor& visit) {
  const auto visit_all = [&](const auto& kind) { kind.ForEachWeight(visit); };
  ForEachInputWeight(layer.mixer_score, layer.mixer_norm, visit);
  std::visit(visit_all, layer.mixer);
  ForEachInputWeight(layer.feed_forward_score, layer.feed_forward_norm, visit);
  std::visit(visit_all, layer.feed_forward);
}

void ForEachWeight(const Model& model, LayerRange layers, const WeightVisitor& visit) {
  if (HoldsSeparateEmbedding(model, layers)) visit(model.embedding, {.role = kEmbedding});
  for (int i = layers.begin; i < layers.end; ++i) ForEachWeight(model.layers[i], visit);
  if (layers.end == model.LayerCount()) ForEachHeadWeight(model, visit);
}

std::vector<const Weight*> StageWeights(const Model& model, LayerRange layers) {
  std::vector<const Weight*> weights;
  ForEachWeight(model, layers, [&](const Weight& weight, const WeightUse&) { weights.push_back(&weight); });
  return weights;
}

std::array<Extent, 6> ExtentsOf(const Mlp& mlp) {
  return {mlp.gate.values, mlp.gate.scales, mlp.up.values, mlp.up.scales, mlp.down.values, mlp.down.scales};
}

int64_t StoredBytes(const Weight& weight) {
  return (weight.stored_cols == 0 ? weight.values.bytes : weight.rows * weight.format->RowBytes(weight.cols)) +
         ScaleBytes(weight);
}

WeightCost& WeightCost::operator+=(const WeightCost& other) {
  parameters += other.parameters;
  bytes += other.bytes;
  expert_bytes += other.expert_bytes;
  read_bytes += other.read_bytes;
  expert_read_bytes += other.expert_read_bytes;
  multiply_adds += other.multiply_adds;
  expert_multiply_adds += other.expert_multiply_adds;
  return *this;
}

WeightCost LayerCost(const Layer& layer) {
  WeightCost cost;
  ForEachWeight(layer, AddingTo(cost));
  if (const RoutedMlp* routed = layer.Routed()) {
    const auto keep_used = [&routing = routed->routing](int64_t& total, int64_t& experts) {
      const int64_t used = experts / routing.experts * routing.top_k;
      total -= experts - used;
      experts = used;
    };
    keep_used(cost.read_bytes, cost.expert_read_bytes);
    keep_used(cost.multiply_adds, cost.expert_multiply_adds);
    if (routed->shared_pieces) {
      // On average, a member computes the same fraction of the pieces as it has of the experts.
      WeightCost pieces;
      for (const Mlp& piece : routed->shared_pieces->pieces) piece.ForEachWeight(AddingTo(pieces));
      const int64_t elsewhere = routed->routing.experts - std::ssize(routed->experts);
      cost.read_bytes -= pieces.read_bytes * elsewhere / routed->routing.experts;
      cost.multiply_adds -= pieces.multiply_adds * elsewhere / routed->routing.experts;
    }
  }
  return cost;
}

WeightCost EmbeddingCost(const Model& model) {
  WeightCost cost;
  AddingTo(cost)(model.embedding, {.role = kEmbedding});
  return cost;
}

WeightCost HeadCost(const Model& model) {
  WeightCost cost;
  ForEachHeadWeight(model, AddingTo(cost));
  return cost;
}

WeightCost StageCost(const Model& model, LayerRange layers) {
  WeightCost cost;
  if (HoldsSeparateEmbedding(model, layers)) cost += EmbeddingCost(model);
  for (int i = layers.begin; i < layers.end; ++i) cost += LayerCost(model.layers[i]);
  if (layers.end == model.LayerCount()) cost += HeadCost(model);
  return cost;
}

bool HasTiedHead(const Model& model) {
  const Extent& head = model.head.values;
  return head.file == model.embedding.values.file && head.offset == model.embedding.values.offset;
}

}  // namespace caravan::model
