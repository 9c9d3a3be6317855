#include "coordinator/plan/cost/gpu_costs.h"

#include <algorithm>
#include <variant>

#include "kernels/cuda/footprint.h"
#include "model/memory/nccl_footprint.h"
#include "model/memory/scratch.h"
#include "model/weights.h"

namespace caravan::plan {
namespace {

using kernels::cuda::AllocationBytes;

constexpr int64_t kFloat = sizeof(float);

// An allowance for page tables, sampling settings and histograms, and embedding rows that are being uploaded.
constexpr int64_t kSmallBufferBytes = 24 << 20;

int64_t BytesOf(const model::Weight& weight, Precision precision) {
  return weight.empty() ? 0 : kernels::cuda::PlacedBytes(*weight.format, weight.rows, weight.cols, precision);
}

// The inputs of products are staged in FP16.
constexpr int64_t kHalf = 2;

}  // namespace

GpuCosts::GpuCosts(const model::Model& model, Precision precision) : model_(model) {
  for (const model::Layer& layer : model.layers) {
    LayerBytes& bytes = layers_.emplace_back();
    model::ForEachWeight(layer, [&](const model::Weight& weight, const model::WeightUse& use) {
      if (use.role == model::WeightRole::kExpert) {
        bytes.experts += BytesOf(weight, precision);
      } else {
        bytes.dense +=
            AllocationBytes(BytesOf(weight, use.role == model::WeightRole::kMatrix ? precision : Precision::kFloat));
        bytes.staged = std::max(bytes.staged, kHalf * kernels::cuda::PaddedWidth(weight.cols));
      }
    });
    layer.ForEachSublayer([&](const auto& kind) {
      const model::Scratch scratch = kind.ScratchNeeded();
      bytes.dense += scratch.gpu_extra_bytes;
      bytes.staged = std::max(bytes.staged, kHalf * scratch.gpu_batched_input);
      bytes.scratch = std::max(bytes.scratch, kFloat * scratch.gpu_kernel);
    });
    if (const auto held = static_cast<int>(layer.RoutedExperts().size()); held > 0) {
      bytes.streaming_buffer = bytes.experts / held * std::min(kernels::cuda::kStreamedExperts, held);
    }
  }
  head_bytes_ = AllocationBytes(BytesOf(model.head, precision));
}

int64_t GpuCosts::PlannedBytes(const StageSpec& spec) const {
  const int first_hybrid = model::HybridLayers(model_, spec).begin;
  int64_t bytes =
      kGpuContextBytes + kSmallBufferBytes + kernels::cuda::kUploadBytes + kernels::cuda::kProductPartialBytes;
  LayerBytes most;
  for (int index = spec.layers.begin; index < spec.layers.end; ++index) {
    const LayerBytes& layer = layers_[index];
    StageSpec alone = spec;
    alone.layers = {index, index + 1};
    bytes += layer.dense + AllocationBytes(model::CacheBytes(model_, alone));
    if (index < first_hybrid) bytes += AllocationBytes(layer.experts);
    if (index >= first_hybrid) most.streaming_buffer = std::max(most.streaming_buffer, layer.streaming_buffer);
    most.staged = std::max(most.staged, layer.staged);
    most.scratch = std::max(most.scratch, layer.scratch);
  }
  if (spec.nccl) bytes += model::NcclGpuBytes(model_, spec);
  // Bias and penalties work on a copy of the logits.
  if (spec.layers.end == model_.LayerCount())
    bytes += head_bytes_ + AllocationBytes(kFloat * model::kLogitRows * model_.vocabulary);
  return bytes + AllocationBytes(kFloat * model::ActivationFloats(model_, spec)) +
         AllocationBytes(most.streaming_buffer) + AllocationBytes(spec.step_tokens * most.staged) +
         AllocationBytes(std::max(spec.step_tokens * most.scratch, kernels::cuda::kAttentionPartialBytes));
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
  spec.gpu.expert_layers = routed;  // with all experts on the GPU, no streaming buffer is needed
  return PlannedBytes(spec) <= memory_bytes ? routed : fitting;
}

}  // namespace caravan::plan
