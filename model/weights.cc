#include "model/weights.h"

#include "model/slice.h"

namespace caravan {
namespace {

using enum WeightRole;

struct Walk {
  const WeightVisitor& visit;

  void Each(WeightRole role, std::initializer_list<const Weight*> weights) const {
    for (const Weight* weight : weights) visit(*weight, role);
  }

  void operator()(const Norm& norm) const { visit(norm.gain, kVector); }

  void operator()(const BankScore& score) const {
    for (const Weight& factor : score.factors) visit(factor, kVector);
  }

  void operator()(const GroupedQueryAttention& a) const {
    for (const Weight& bias : a.biases) visit(bias, kVector);
    Each(kMatrix, {&a.query, &a.key, &a.value, &a.output});
  }

  void operator()(const LatentAttention& a) const {
    Each(kVector, {&a.query_norm.gain, &a.kv_norm.gain});
    Each(kMatrix, {&a.query_down, &a.query_up, &a.kv_down, &a.output});
    for (const Weight& head : a.key_up) visit(head, kMatrix);
    for (const Weight& head : a.value_up) visit(head, kMatrix);
    if (a.gate) visit(*a.gate, kMatrix);
  }

  void operator()(const DeltaAttention& a) const {
    Each(kVector, {&a.query_conv, &a.key_conv, &a.value_conv, &a.decay_bias, &a.decay_rate, &a.output_norm.gain});
    Each(kMatrix, {&a.query, &a.key, &a.value, &a.decay_down, &a.decay_up, &a.beta, &a.gate, &a.output});
  }

  void operator()(const Mlp& mlp, WeightRole role = kMatrix) const { Each(role, {&mlp.gate, &mlp.up, &mlp.down}); }

  // In the order in which they are stored.
  void operator()(const SharedPieces& pool) const {
    for (const auto matrix : {&Mlp::gate, &Mlp::up, &Mlp::down}) {
      for (const Mlp& piece : pool.pieces) visit(piece.*matrix, kMatrix);
    }
  }

  void operator()(const RoutedMlp& mlp) const {
    visit(mlp.router, kRouter);
    if (mlp.selection_bias) visit(*mlp.selection_bias, kVector);
    if (mlp.shared) (*this)(*mlp.shared);
    if (mlp.shared_pieces) (*this)(*mlp.shared_pieces);
    if (mlp.latent) {
      (*this)(mlp.latent->norm);
      Each(kMatrix, {&mlp.latent->down, &mlp.latent->up});
    }
    for (const Mlp& expert : mlp.experts) (*this)(expert, kExpert);
  }
};

void ForEachHeadWeight(const Model& model, const WeightVisitor& visit) {
  const Walk walk{visit};
  walk(model.output_score);
  walk(model.output_norm);
  visit(model.head, kMatrix);
}

// Counts every expert as read.
WeightVisitor AddingTo(WeightCost& cost) {
  return [&cost](const Weight& weight, WeightRole role) {
    if (weight.empty()) return;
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

bool HoldsEmbeddingApart(const Model& model, LayerRange layers) {
  return layers.begin == 0 && !(layers.end == model.LayerCount() && HasTiedHead(model));
}

}  // namespace

void ForEachWeight(const Layer& layer, const WeightVisitor& visit) {
  const Walk walk{visit};
  walk(layer.mixer_score);
  walk(layer.mixer_norm);
  std::visit(walk, layer.mixer);
  walk(layer.feed_forward_score);
  walk(layer.feed_forward_norm);
  std::visit(walk, layer.feed_forward);
}

void ForEachWeight(const Model& model, LayerRange layers, const WeightVisitor& visit) {
  if (HoldsEmbeddingApart(model, layers)) visit(model.embedding, kEmbedding);
  for (int i = layers.begin; i < layers.end; ++i) ForEachWeight(model.layers[i], visit);
  if (layers.end == model.LayerCount()) ForEachHeadWeight(model, visit);
}

std::vector<const Weight*> StageWeights(const Model& model, LayerRange layers) {
  std::vector<const Weight*> weights;
  ForEachWeight(model, layers, [&](const Weight& weight, WeightRole) { weights.push_back(&weight); });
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
  if (const auto* routed = std::get_if<RoutedMlp>(&layer.feed_forward)) {
    const auto keep_used = [&routing = routed->routing](int64_t& total, int64_t& experts) {
      const int64_t used = experts / routing.experts * routing.used;
      total -= experts - used;
      experts = used;
    };
    keep_used(cost.read_bytes, cost.expert_read_bytes);
    keep_used(cost.multiply_adds, cost.expert_multiply_adds);
    if (routed->shared_pieces) {  // on average, a member computes the same part of them as it has of the experts
      WeightCost pool;
      Walk{AddingTo(pool)}(*routed->shared_pieces);
      const int64_t elsewhere = routed->routing.experts - std::ssize(routed->experts);
      cost.read_bytes -= pool.read_bytes * elsewhere / routed->routing.experts;
      cost.multiply_adds -= pool.multiply_adds * elsewhere / routed->routing.experts;
    }
  }
  return cost;
}

WeightCost EmbeddingCost(const Model& model) {
  WeightCost cost;
  AddingTo(cost)(model.embedding, kEmbedding);
  return cost;
}

WeightCost HeadCost(const Model& model) {
  WeightCost cost;
  ForEachHeadWeight(model, AddingTo(cost));
  return cost;
}

WeightCost StageCost(const Model& model, LayerRange layers) {
  WeightCost cost;
  if (HoldsEmbeddingApart(model, layers)) cost += EmbeddingCost(model);
  for (int i = layers.begin; i < layers.end; ++i) cost += LayerCost(model.layers[i]);
  if (layers.end == model.LayerCount()) cost += HeadCost(model);
  return cost;
}

bool HasTiedHead(const Model& model) {
  const Extent& head = model.head.values;
  return head.file == model.embedding.values.file && head.offset == model.embedding.values.offset;
}

}  // namespace caravan
