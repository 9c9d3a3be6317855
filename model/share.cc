#include "model/share.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/arithmetic.h"
#include "model/memory/dense_type.h"

namespace caravan {
namespace {

// The kernels work on this many rows at once.
constexpr int kRowUnit = 32;

// Of a shared expert. Narrower pieces would even the work out little better, and be slower to multiply by.
constexpr int kMostPieces = 8;

// The member's part of `total` things, cut at the multiples of `unit` that are nearest to its due.
Slice Divide(int total, int unit, std::span<const int> parts, int member) {
  const int64_t sum = std::reduce(parts.begin(), parts.end(), int64_t{0});
  const auto cut = [&](int members) {
    const int64_t before = std::reduce(parts.begin(), parts.begin() + members, int64_t{0});
    return std::min(static_cast<int>((2 * before * CeilDiv(total, unit) + sum) / (2 * sum)) * unit, total);
  };
  return {cut(member), cut(member + 1) - cut(member)};
}

template <class T>
std::vector<T> Some(const std::vector<T>& all, Slice slice) {
  return {all.begin() + slice.first, all.begin() + slice.end()};
}

// Without scales that lie apart. `dense_type` may be null.
double BytesOf(const Mlp& mlp, const Format* dense_type) {
  int64_t bytes = 0;
  for (const Weight* weight : {&mlp.gate, &mlp.up, &mlp.down}) {
    const Format* format = dense_type != nullptr && Shrinks(*weight, *dense_type) ? dense_type : weight->format;
    bytes += weight->rows * format->RowBytes(weight->cols);
  }
  return static_cast<double>(bytes);
}

class Divider {
 public:
  Divider(const GroupShare& share, const Format* dense_type) : share_(share), dense_type_(dense_type) {}

  GroupedQueryAttention operator()(GroupedQueryAttention a) const {
    const int readers = a.heads / a.kv_heads;  // of one key and value
    const int unit = Unit(a.output, a.head_dim);
    Slice kv_heads = Own(a.kv_heads, Unit(a.output, readers * a.head_dim));
    Slice heads = kv_heads.Times(readers);
    if (a.kv_heads < share_.size() && readers % unit == 0) {
      // Several members then hold the same key and value, and divide its readers.
      kv_heads = {share_.member * a.kv_heads / share_.size(), 1};
      const int first = CeilDiv(kv_heads.first * share_.size(), a.kv_heads);
      const int end = CeilDiv(kv_heads.end() * share_.size(), a.kv_heads);
      heads = Divide(readers, unit, std::span(share_.parts).subspan(first, end - first), share_.member - first);
      heads.first += kv_heads.first * readers;
      if (heads.count == 0) kv_heads.count = 0;
    }
    a.heads = heads.count;
    a.kv_heads = kv_heads.count;
    KeepRows(heads.Times(a.head_dim), {&a.query});
    KeepRows(kv_heads.Times(a.head_dim), {&a.key, &a.value});
    a.output = ColumnsOf(a.output, heads.Times(a.head_dim));
    return a;
  }

  LatentAttention operator()(LatentAttention a) const {
    const Slice heads = Own(a.heads, Unit(a.output, a.value_dim));
    a.heads = heads.count;
    a.query_down = Narrow(a.query_down);
    a.kv_down = Narrow(a.kv_down);
    KeepRows(heads.Times(a.nope_dim + a.rope_dim), {&a.query_up});
    a.key_up = Some(a.key_up, heads);
    a.value_up = Some(a.value_up, heads);
    if (a.gate) KeepRows(heads.Times(a.value_dim), {&*a.gate});
    a.output = ColumnsOf(a.output, heads.Times(a.value_dim));
    return a;
  }

  // `decay_down` is too small to be worth an exchange.
  DeltaAttention operator()(DeltaAttention a) const {
    const Slice heads = Own(a.heads, Unit(a.output, a.head_dim));
    a.heads = heads.count;
    KeepRows(heads.Times(a.head_dim),
             {&a.query, &a.key, &a.value, &a.query_conv, &a.key_conv, &a.value_conv, &a.decay_up, &a.gate});
    KeepRows(heads, {&a.beta});
    if (heads.count == 0) KeepRows({}, {&a.decay_down});
    a.output = ColumnsOf(a.output, heads.Times(a.head_dim));
    return a;
  }

  Mlp operator()(const Mlp& mlp) const { return InnerOf(mlp, OwnColumns(mlp.down)); }

  RoutedMlp operator()(const RoutedMlp& whole) const {
    const Slice experts = ExpertsOf(whole.routing, share_);
    RoutedMlp mlp{.routing = whole.routing,
                  .router = Narrow(whole.router),
                  .selection_bias = whole.selection_bias,
                  .experts = Some(whole.experts, experts)};
    mlp.routing.first_held = experts.first;
    if (whole.shared && share_.divide_all && share_.even_out) mlp.shared_pieces = CutIntoPieces(whole);
    if (whole.shared && !mlp.shared_pieces) mlp.shared = (*this)(*whole.shared);
    if (const auto& latent = whole.latent) {
      mlp.latent = {Narrow(latent->down), latent->norm, ColumnsOf(latent->up, OwnColumns(latent->up))};
    }
    return mlp;
  }

 private:
  static void KeepRows(Slice rows, std::initializer_list<Weight*> weights) {
    for (Weight* weight : weights) *weight = RowsOf(*weight, rows);
  }

  static Mlp InnerOf(const Mlp& mlp, Slice inner) {
    return {RowsOf(mlp.gate, inner), RowsOf(mlp.up, inner), ColumnsOf(mlp.down, inner)};
  }

  // Nothing unless the shared expert is small beside what a token reads of the routed ones. A large one would take
  // much memory on every member, to even out a small part of the work.
  std::optional<SharedPieces> CutIntoPieces(const RoutedMlp& whole) const {
    const Mlp& shared = *whole.shared;
    const double cost = BytesOf(shared, dense_type_) / BytesOf(whole.experts.front(), nullptr);
    int count = kMostPieces;
    while (count > 0 && shared.down.cols % (count * Unit(shared.down, 1)) != 0) --count;
    if (count < std::max(share_.size(), 2) || 2 * cost > whole.routing.used) return std::nullopt;
    SharedPieces pool{.cost = cost / count};
    for (int piece = 0; piece < count; ++piece) {
      pool.pieces.push_back(InnerOf(shared, Slice{piece, 1}.Times(shared.down.cols / count)));
    }
    return pool;
  }

  Slice Own(int total, int unit) const { return Divide(total, unit, share_.parts, share_.member); }
  Slice OwnColumns(const Weight& weight) const { return Own(weight.cols, Unit(weight, 1)); }

  // The fewest things of `width` columns each after which `weight` can be cut.
  int Unit(const Weight& weight, int width) const {
    int columns = ColumnUnit(*weight.format);
    if (dense_type_ != nullptr && weight.cols % dense_type_->block_values == 0) {
      columns = std::lcm(columns, dense_type_->block_values);
    }
    return std::lcm(columns, width) / width;
  }

  // A matrix whose whole result every member needs.
  Weight Narrow(const Weight& weight) const {
    return share_.divide_all ? RowsOf(weight, Own(weight.rows, kRowUnit)) : weight;
  }

  const GroupShare& share_;
  const Format* dense_type_;
};

}  // namespace

Status CheckPart(const Model& model, const StageSpec& spec) {
  constexpr int kLargestPart = 1 << 30;
  if (spec.layers.begin < 0 || spec.layers.size() < 1 || spec.layers.end > model.LayerCount()) {
    return Invalid("layers {}-{} are not among the model's {}", spec.layers.begin, spec.layers.end - 1,
                   model.LayerCount());
  }
  const GroupShare& share = spec.share;
  if (share.size() > kMostMembers || share.member < 0 || share.member >= share.size()) {
    return Invalid("there is no member {} in a group of {}, and a group has 1 to {}", share.member, share.size(),
                   kMostMembers);
  }
  for (const int part : share.parts) {
    if (part < 1 || part > kLargestPart) return Invalid("a member's part is {}, not 1 to {}", part, kLargestPart);
  }
  return OkStatus();
}

Model ShareOf(const Model& model, const GroupShare& share, std::string_view dense_type) {
  const Divider divide(share, FindFormat(dense_type));
  const Slice tokens = VocabularyOf(model, share);
  // A copy would have all the experts. Naming every field makes a new one fail to compile until it is handed on.
  const auto& [name, architecture, hidden, vocabulary, context, rope, activation, bank_block, embedding, layers,
               output_score, output_norm, head] = model;
  Model own{name, architecture, hidden, vocabulary, context, rope, activation, bank_block};
  own.embedding = RowsOf(embedding, tokens);
  own.output_score = output_score;
  own.output_norm = output_norm;
  own.head = RowsOf(head, tokens);
  for (const auto& [mixer_norm, mixer, feed_forward_norm, feed_forward, mixer_score, feed_forward_score] : layers) {
    own.layers.push_back({mixer_norm, std::visit<decltype(Layer::mixer)>(divide, mixer), feed_forward_norm,
                          std::visit<decltype(Layer::feed_forward)>(divide, feed_forward), mixer_score,
                          feed_forward_score});
  }
  return own;
}

Slice VocabularyOf(const Model& model, const GroupShare& share) {
  return Divide(model.vocabulary, kRowUnit, share.parts, share.member);
}

Slice ExpertsOf(const Routing& routing, const GroupShare& share) {
  return Divide(routing.experts, 1, share.parts, share.member);
}

Slice PiecesOf(const SharedPieces& pool, std::span<const int> draws, const GroupShare& share) {
  // In whole numbers, so that all members agree whatever their processors.
  constexpr int64_t kExpertCost = 1 << 12;
  const auto piece_cost = static_cast<int64_t>(pool.cost * kExpertCost);
  std::array<int, kMostMembers> counts{};
  const auto load = [&](int member) { return draws[member] * kExpertCost + (counts.at(member) + 1) * piece_cost; };
  const auto ends_sooner = [&](int a, int b) { return load(a) * share.parts[b] < load(b) * share.parts[a]; };
  for (size_t piece = 0; piece < pool.pieces.size(); ++piece) {
    int best = 0;
    for (int member = 1; member < share.size(); ++member) best = ends_sooner(member, best) ? member : best;
    ++counts.at(best);
  }
  return {std::reduce(counts.begin(), counts.begin() + share.member), counts.at(share.member)};
}

std::vector<int> ExchangesOf(const Model& model, int layer, const GroupShare& share) {
  if (share.size() == 1) return {};
  std::vector<int> widths;
  const auto* attention = std::get_if<LatentAttention>(&model.layers[layer].mixer);
  if (attention != nullptr && share.divide_all) {
    widths.push_back(attention->query_norm.gain.cols + attention->latent_dim + attention->rope_dim);
  }
  widths.push_back(model.hidden);
  if (const auto* routed = std::get_if<RoutedMlp>(&model.layers[layer].feed_forward)) {
    const int latent = routed->latent ? routed->latent->norm.gain.cols : 0;
    if (share.divide_all) widths.push_back(routed->routing.experts + latent);
    if (routed->latent) widths.push_back(latent);
  }
  widths.push_back(model.hidden);
  return widths;
}

}  // namespace caravan
