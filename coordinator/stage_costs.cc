#include "coordinator/stage_costs.h"

#include "model/scratch.h"

namespace caravan {
namespace {

// The program, its libraries, gRPC and thread stacks.
constexpr int64_t kProcessBytes = 96'000'000;

// The driver, the kernels and pinned buffers.
constexpr int64_t kCudaProcessBytes = 600'000'000;

// A worker describes the whole model, and its heap does not shrink after reading the headers.
constexpr int64_t kBytesPerWeight = 512;

// The scheduler keeps a step more than there are stages in flight, and all of them can wait at one slow worker. That
// worker also holds the output of the one that it computes, and the transport's copy of one in each direction.
int64_t TransitBytes(const Model& model, const StageSpec& spec, int stages) {
  const int64_t steps = stages == 1 ? 0 : stages + 4;
  return steps * spec.step_tokens * model.hidden * model.VectorsBefore(spec.layers.end) * int64_t{sizeof(float)};
}

}  // namespace

StageCosts::StageCosts(const Model& model, int stages)
    : model_(model),
      all_{0, model.LayerCount()},
      before_(1),
      embedding_(EmbeddingCost(model)),
      head_(HeadCost(model)),
      slots_(model),
      tied_(HasTiedHead(model)),
      stages_(stages),
      process_bytes_(kProcessBytes) {
  for (const Layer& layer : model.layers) before_.push_back(LayerCost(layer) += before_.back());
  ForEachWeight(model, all_, [this](const Weight&, WeightRole) { process_bytes_ += kBytesPerWeight; });
}

int64_t StageCosts::WeightBytes(LayerRange layers) const { return OfStage(&WeightCost::bytes, layers); }

int64_t StageCosts::TokenBytes(LayerRange layers) const { return OfStage(&WeightCost::read_bytes, layers); }

int64_t StageCosts::ExpertTokenBytes(LayerRange layers) const {
  return OfLayers(&WeightCost::expert_read_bytes, layers);
}

int64_t StageCosts::ExpertBytes(LayerRange layers) const { return OfLayers(&WeightCost::expert_bytes, layers); }

int64_t StageCosts::LoadedBytes(const StageSpec& spec) const {
  return WeightBytes(spec.layers) - (spec.expert_cache_bytes == 0 ? 0 : ExpertBytes(spec.layers));
}

int64_t StageCosts::ExpertCacheBytes(const StageSpec& spec) const {
  return spec.expert_cache_bytes == 0 ? 0 : slots_.Bytes(spec.layers, spec.expert_cache_bytes);
}

int64_t StageCosts::PlannedBytes(const StageSpec& spec) const {
  const int64_t bytes = LoadedBytes(spec) + ExpertCacheBytes(spec) + WorkingBytes(model_, spec) +
                        TransitBytes(model_, spec, stages_) + process_bytes_;
  if (spec.device == DeviceKind::kCpu) return bytes + CacheBytes(model_, spec);
  return bytes + kCudaProcessBytes - int64_t{sizeof(float)} * ActivationFloats(model_, spec);
}

double StageCosts::WorkShare(LayerRange layers) const {
  const auto ratio = [](int64_t part, int64_t whole) { return static_cast<double>(part) / static_cast<double>(whole); };
  constexpr auto kArithmetic = &WeightCost::multiply_adds;
  return (ratio(TokenBytes(layers), TokenBytes(all_)) +
          ratio(OfLayers(kArithmetic, layers), OfLayers(kArithmetic, all_))) /
         2;
}

int64_t StageCosts::OfLayers(int64_t WeightCost::*figure, LayerRange layers) const {
  return before_[layers.end].*figure - before_[layers.begin].*figure;
}

int64_t StageCosts::OfStage(int64_t WeightCost::*figure, LayerRange layers) const {
  const bool has_head = layers.end == all_.end;
  const bool has_embedding = layers.begin == all_.begin && !(tied_ && has_head);
  return OfLayers(figure, layers) + (has_embedding ? embedding_.*figure : 0) + (has_head ? head_.*figure : 0);
}

}  // namespace caravan
