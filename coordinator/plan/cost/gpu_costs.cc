#include "coordinator/plan/cost/gpu_costs.h"

#include <algorithm>
#include <variant>

#include "kernels/cuda/footprint.h"
#include "model/memory/nccl_footprint.h"
#include "model/memory/scratch.h"
#include "model/weights.h"

namespace caravan {
namespace {

using cuda::AllocationBytes;

constexpr int64_t kFloat = sizeof(float);

// Page tables, sampling settings and histograms, and rows of the embedding on their way in.
constexpr int64_t kSmallBufferBytes = 24 << 20;

int64_t BytesOf(const Weight& weight, Precision precision) {
  return weight.empty() ? 0 : cuda::PlacedBytes(*weight.format, weight.rows, weight.cols, precision);
}

// Inputs are staged as halves, in whole pieces of 128.
int64_t StagedBytes(int columns) { return 2 * RoundUp<int64_t>(columns, 128); }

}  // namespace

GpuCosts::GpuCosts(const Model& model, Precision precision) : model_(model) {
  for (const Layer& layer : model.layers) {
    LayerBytes& bytes = layers_.emplace_back();
    ForEachWeight(layer, [&](const Weight& weight, WeightRole role) {
      if (role == WeightRole::kExpert) {
        bytes.experts += BytesOf(weight, precision);
      } else {
        bytes.dense += AllocationBytes(BytesOf(weight, role == WeightRole::kMatrix ? precision : Precision::kFloat));
        bytes.staged = std::max(bytes.staged, StagedBytes(weight.cols));
      }
    });
    if (const auto* latent = std::get_if<LatentAttention>(&layer.mixer)) {
      // The heads' matrices share two allocations, and keys that must be transposed may become float32.
      bytes.dense += 2 * cuda::kDriverPageBytes;
      if (!latent->key_up_transposed)
        bytes.dense += kFloat * latent->heads * latent->latent_dim * RoundUp(latent->nope_dim, 128);
      bytes.staged =
          std::max(bytes.staged, latent->heads * StagedBytes(std::max(latent->latent_dim, latent->nope_dim)));
    }
    if (const auto* delta = std::get_if<DeltaAttention>(&layer.mixer)) bytes.scratch = 4 * kFloat * delta->query.rows;
    if (const auto* routed = std::get_if<RoutedMlp>(&layer.feed_forward);
        routed != nullptr && !routed->experts.empty()) {
      const Weight& gate = routed->experts.front().gate;
      const int used = routed->routing.used;
      constexpr int kListWords = 6;  // a pair's expert, weight and place, and at most one task
      bytes.scratch = std::max(bytes.scratch, kFloat * used * (gate.rows + gate.cols + kListWords));
      bytes.staged = std::max(bytes.staged, used * StagedBytes(gate.rows));
      const auto held = static_cast<int>(routed->experts.size());
      bytes.visitors = bytes.experts / held * std::min(cuda::kVisitingExperts, held);
    }
  }
  head_bytes_ = AllocationBytes(BytesOf(model.head, precision));
}

LayerRange GpuCosts::HybridLayers(const StageSpec& spec) const {
  LayerRange rest = spec.layers;
  for (int left = spec.gpu.expert_layers; left > 0 && rest.size() > 0; ++rest.begin)
    left -= layers_[rest.begin].experts > 0 ? 1 : 0;
  return rest;
}

int64_t GpuCosts::PlannedBytes(const StageSpec& spec) const {
  const int first_hybrid = HybridLayers(spec).begin;
  int64_t bytes = kGpuContextBytes + kSmallBufferBytes + cuda::kUploadBytes + cuda::kProductPartialBytes;
  LayerBytes most;
  for (int index = spec.layers.begin; index < spec.layers.end; ++index) {
    const LayerBytes& layer = layers_[index];
    StageSpec alone = spec;
    alone.layers = {index, index + 1};
    bytes += layer.dense + AllocationBytes(CacheBytes(model_, alone));
    if (index < first_hybrid) bytes += AllocationBytes(layer.experts);
    if (index >= first_hybrid) most.visitors = std::max(most.visitors, layer.visitors);
    most.staged = std::max(most.staged, layer.staged);
    most.scratch = std::max(most.scratch, layer.scratch);
  }
  if (spec.nccl) bytes += nccl::GpuBytes(model_, spec);
  // Bias and penalties work on a copy of the logits.
  if (spec.layers.end == model_.LayerCount())
    bytes += head_bytes_ + AllocationBytes(kFloat * kLogitRows * model_.vocabulary);
  return bytes + AllocationBytes(kFloat * ActivationFloats(model_, spec)) + AllocationBytes(most.visitors) +
         AllocationBytes(spec.step_tokens * most.staged) +
         AllocationBytes(std::max(spec.step_tokens * most.scratch, cuda::kAttentionPartialBytes));
}

int GpuCosts::ExpertLayersWithin(StageSpec spec, int64_t memory_bytes) const {
  spec.gpu.expert_layers = 0;
  int64_t left = memory_bytes - PlannedBytes(spec);
  int routed = 0;
  int fitting = 0;
  for (int index = spec.layers.begin; index < spec.layers.end; ++index) {
    if (layers_[index].experts == 0) continue;
    left -= AllocationBytes(layers_[index].experts);
    fitting += left >= 0 ? 1 : 0;
    ++routed;
  }
  spec.gpu.expert_layers = routed;  // which spares the room for visitors
  return PlannedBytes(spec) <= memory_bytes ? routed : fitting;
}

}  // namespace caravan
