#include "model/memory/scratch.h"

#include <algorithm>

#include "model/share.h"

namespace caravan::model {
namespace {

void ForEachSublayer(const Model& model, LayerRange layers, const auto& visit) {
  for (int layer = layers.begin; layer < layers.end; ++layer) model.layers[layer].ForEachSublayer(visit);
}

struct StageScratch {
  int64_t activations = 0;
  int64_t cpu_kernel = 0;
  int64_t copied_floats = 0;
};

// Sublayers run one after another, so they share their working memory.
StageScratch ScratchOf(const Model& model, LayerRange layers) {
  StageScratch stage;
  ForEachSublayer(model, layers, [&](const auto& kind) {
    const Scratch own = kind.ScratchNeeded();
    stage.activations = std::max<int64_t>(stage.activations, own.activations);
    stage.cpu_kernel = std::max<int64_t>(stage.cpu_kernel, own.cpu_kernel);
    stage.copied_floats += own.copied_floats;
  });
  return stage;
}

}  // namespace

bool IsRecurrent(const Model& model) {
  return CacheBytes(model, {.layers = {0, model.LayerCount()}, .pages = 0, .slots = 1}) > 0;
}

AttentionCost AttentionWork(const Model& model) {
  AttentionCost total = kNoAttention;
  ForEachSublayer(model, {0, model.LayerCount()}, [&](const auto& kind) {
    const AttentionCost own = kind.AttentionWork();
    total = {total.prompt + own.prompt, total.decode + own.decode, total.recurrent + own.recurrent};
  });
  return total;
}

LayerRange HybridLayers(const Model& model, const StageSpec& spec) {
  LayerRange rest = spec.layers;
  for (int left = spec.gpu.expert_layers; left > 0 && rest.size() > 0; ++rest.begin) {
    if (!model.layers[rest.begin].RoutedExperts().empty()) --left;
  }
  return rest;
}

int64_t CacheBytes(const Model& model, const StageSpec& spec) {
  int64_t bytes = 0;
  ForEachSublayer(model, spec.layers, [&](const auto& kind) {
    const auto [kv_cache, recurrent_state] = kind.MemoryPerSequence(spec.kv_type);
    bytes += spec.pages * kv_cache.PageBytes() + spec.slots * recurrent_state.SlotBytes();
  });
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
  return spec.step_tokens * (residual + ScratchOf(model, spec.layers).activations) + logits + kAlignmentSlack;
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
  const StageScratch scratch = ScratchOf(model, spec.layers);
  const int64_t vectors = int64_t{spec.layers.size() + 1} * 6 * model.hidden;
  const int64_t floats = ActivationFloats(model, spec) + spec.step_tokens * (scratch.cpu_kernel + model.hidden) +
                         scratch.copied_floats + vectors + LargestExchange(model, spec);
  return floats * int64_t{sizeof(float)} + spec.threads * kThreadBytes;
}

}  // namespace caravan::model
