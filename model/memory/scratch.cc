#include "model/memory/scratch.h"

#include <algorithm>

#include "model/share.h"

namespace caravan {
namespace {

// What one part of a layer needs, in floats.
struct Need {
  int64_t held = 0;    // for each token, by the forward pass
  int64_t kernel = 0;  // for each token, inside one operation
  int64_t copied = 0;  // for good
};

Need NeedOf(const GroupedQueryAttention& a) {
  const int projected = a.query.rows + a.key.rows + a.value.rows;
  return {.held = projected + a.query.rows, .kernel = a.query.rows, .copied = a.biases.empty() ? 0 : projected};
}

Need NeedOf(const LatentAttention& a) {
  const int64_t absorbed = int64_t{a.heads} * (2 * a.latent_dim + a.rope_dim);
  const int narrow = 2 * a.query_norm.gain.cols + a.latent_dim + a.rope_dim;
  return {.held = narrow + a.query_up.rows + absorbed + 2 * int64_t{a.output.cols},
          .kernel = int64_t{a.heads} * std::max({a.latent_dim, a.nope_dim, a.value_dim, 256}),
          .copied = a.key_up_transposed ? 0 : int64_t{a.heads} * a.latent_dim * a.nope_dim};
}

Need NeedOf(const DeltaAttention& a) {
  return {.held = 6 * a.query.rows + a.decay_down.rows + a.heads,
          .kernel = a.query.rows,
          .copied = int64_t{3 * a.conv_taps + 1} * a.query.rows};
}

Need NeedOf(const Mlp& m) { return {.held = m.gate.rows, .kernel = m.gate.rows}; }

// Each of a token's chosen experts has its own input, inner values (twice: as computed, and encoded) and output.
Need NeedOf(const RoutedMlp& m) {
  const auto running = [](const std::vector<Mlp>& experts, int64_t used) {
    return experts.empty() ? 0 : 2 * used * (experts.front().gate.cols + experts.front().gate.rows);
  };
  const int64_t pieces = m.shared_pieces ? std::ssize(m.shared_pieces->pieces) : 0;
  const int64_t shared = m.shared ? m.shared->gate.rows : 0;
  return {.held = m.routing.experts + shared + 2 * pieces + (m.latent ? 2 * m.latent->norm.gain.cols : 0),
          .kernel = shared + std::max(running(m.experts, m.routing.used),
                                      m.shared_pieces ? running(m.shared_pieces->pieces, pieces) : 0)};
}

Need StageNeed(const Model& model, LayerRange layers) {
  Need stage;
  const auto add = [&](const auto& part) {
    const Need need = NeedOf(part);
    stage = {std::max(stage.held, need.held), std::max(stage.kernel, need.kernel), stage.copied + need.copied};
  };
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    std::visit(add, model.layers[layer].mixer);
    std::visit(add, model.layers[layer].feed_forward);
  }
  return stage;
}

}  // namespace

CacheShape CacheShapeOf(const GroupedQueryAttention& attention, KvType type) {
  return {.type = type, .heads = attention.kv_heads, .key_dim = attention.head_dim, .value_dim = attention.head_dim};
}

CacheShape CacheShapeOf(const LatentAttention& attention, KvType type) {
  return {.type = type,
          .heads = std::min(attention.heads, 1),
          .key_dim = attention.latent_dim + attention.rope_dim,
          .value_dim = attention.latent_dim,
          .latent = true};
}

DeltaShape DeltaShapeOf(const DeltaAttention& attention) {
  return {.heads = attention.heads, .head_dim = attention.head_dim, .conv_taps = attention.conv_taps};
}

int64_t CacheBytes(const Model& model, const StageSpec& spec) {
  int64_t bytes = 0;
  for (int layer = spec.layers.begin; layer < spec.layers.end; ++layer) {
    std::visit(
        [&]<class Mixer>(const Mixer& mixer) {
          if constexpr (std::is_same_v<Mixer, DeltaAttention>) {
            bytes += spec.slots * DeltaShapeOf(mixer).SlotBytes();
          } else {
            bytes += spec.pages * CacheShapeOf(mixer, spec.kv_type).PageBytes();
          }
        },
        model.layers[layer].mixer);
  }
  return bytes;
}

bool HasLoops(const Model& model, const StageSpec& spec) {
  return spec.gpu_loop && spec.share.size() == 1 && spec.layers.size() == model.LayerCount();
}

int64_t ActivationFloats(const Model& model, const StageSpec& spec) {
  constexpr int64_t kAlignmentSlack = 1024;
  // The last stage copies out the rows that need logits, and normalizes those too.
  const int64_t residual = int64_t{model.hidden} * 2 * (model.VectorsBefore(spec.layers.end) + 1);
  const int64_t logits = spec.layers.end == model.LayerCount() ? int64_t{model.vocabulary} * kLogitRows : 0;
  return spec.step_tokens * (residual + StageNeed(model, spec.layers).held) + logits + kAlignmentSlack;
}

int64_t LargestExchange(const Model& model, const StageSpec& spec) {
  if (spec.share.size() == 1) return 0;
  int width = 0;
  for (int layer = spec.layers.begin; layer < spec.layers.end; ++layer) {
    width = std::max(width, std::ranges::max(ExchangesOf(model, layer, spec.share)));
  }
  const int64_t logit_rows = spec.layers.end == model.LayerCount() ? std::min(kLogitRows, spec.step_tokens) : 0;
  return std::max(int64_t{spec.step_tokens} * width, logit_rows * model.vocabulary);
}

int64_t WorkingBytes(const Model& model, const StageSpec& spec) {
  constexpr int64_t kThreadBytes = 2'000'000;
  const Need need = StageNeed(model, spec.layers);
  const int64_t vectors = int64_t{spec.layers.size() + 1} * 6 * model.hidden;
  const int64_t floats = ActivationFloats(model, spec) + spec.step_tokens * (need.kernel + model.hidden) + need.copied +
                         vectors + LargestExchange(model, spec);
  return floats * int64_t{sizeof(float)} + spec.threads * kThreadBytes;
}

}  // namespace caravan
