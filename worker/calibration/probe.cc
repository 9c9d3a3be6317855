#include "worker/calibration/probe.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "model/checkpoint.h"
#include "model/memory/expert_slots.h"
#include "model/memory/mapped_weights.h"
#include "model/weights.h"
#include "worker/stage.h"

namespace caravan::worker {
namespace {

static_assert(kProbeTokens <= kPageTokens);

// The first tokens of a vocabulary are its commonest, and the rest of the embedding and the head need not be read.
constexpr int kVocabulary = 16384;

constexpr int kProbesPerStep = 16;
constexpr int64_t kExpertCacheBytes = 256 << 20;

std::vector<proto::Step> DrawSteps(const model::Model& model, const ProbeOptions& options) {
  std::mt19937_64 random(options.seed);
  std::vector<proto::Step> steps;
  for (int probe = 0; probe < options.probes; ++probe) {
    const int slot = probe % kProbesPerStep;
    if (slot == 0) steps.emplace_back();
    proto::Segment segment{.sequence = static_cast<uint64_t>(probe), .slot = slot, .pages = {slot}};
    for (int i = 0; i < kProbeTokens; ++i) segment.tokens.push_back(static_cast<TokenId>(random() % model.vocabulary));
    segment.targets = segment.tokens;  // the last feed-forward runs only for tokens that are scored
    steps.back().segments.push_back(std::move(segment));
  }
  return steps;
}

double MedianSquaredLength(const std::vector<std::vector<float>>& batches, int width) {
  std::vector<double> lengths;
  for (const std::vector<float>& rows : batches) {
    for (auto row = rows.begin(); row != rows.end(); row += width) {
      lengths.push_back(std::inner_product(row, row + width, row, 0.0));
    }
  }
  std::ranges::nth_element(lengths, lengths.begin() + std::ssize(lengths) / 2);
  return lengths[lengths.size() / 2];
}

StatusOr<double> EmbeddingLength(const model::Checkpoint& checkpoint, const proto::Step& step) {
  const model::Weight& embedding = checkpoint.model().embedding;
  ASSIGN_OR_RETURN(const model::MappedWeights mapped, model::MappedWeights::Map(checkpoint, std::array{&embedding}));
  std::vector<std::vector<float>> rows;
  for (const TokenId token : step.segments.front().tokens) {
    kernels::DecodeRow(mapped.View(embedding), token, rows.emplace_back(embedding.cols));
  }
  const double scale = checkpoint.model().embedding_scale;
  return scale * scale * MedianSquaredLength(rows, embedding.cols);
}

StageSpec SpecOf(const model::Model& model, int layer, const ProbeOptions& options) {
  const int probes = std::min(options.probes, kProbesPerStep);
  StageSpec spec;
  spec.layers = {layer, layer + 1};
  spec.threads = options.threads;
  spec.pages = spec.slots = probes;
  spec.step_tokens = probes * kProbeTokens;
  spec.calibrate = true;
  if (model::LayerCost(model.layers[layer]).expert_bytes > kExpertCacheBytes) {
    spec.expert_cache_bytes = std::max(kExpertCacheBytes, model::ExpertSlots(model).SlotBytes(layer));
  }
  return spec;
}

}  // namespace

StatusOr<std::vector<double>> RunProbes(const model::Checkpoint& checkpoint, const ProbeOptions& options,
                                        const std::function<Status(std::string_view piece)>& take,
                                        const ProgressCallback& progress) {
  const model::Checkpoint narrowed = checkpoint.WithFirstTokens(kVocabulary);
  const model::Model& model = narrowed.model();
  const std::vector<proto::Step> steps = DrawSteps(model, options);
  std::vector<double> residuals(1);
  ASSIGN_OR_RETURN(residuals[0], EmbeddingLength(narrowed, steps.front()));

  int64_t total_bytes = 0, done_bytes = 0;
  for (const model::Layer& layer : model.layers) total_bytes += model::LayerCost(layer).bytes;
  std::vector<std::vector<float>> activations(steps.size());
  for (int layer = 0; layer < model.LayerCount(); ++layer) {
    if (progress && !progress(done_bytes, total_bytes)) return absl::CancelledError();
    ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Load(narrowed, SpecOf(model, layer, options)));
    for (size_t i = 0; i < steps.size(); ++i) {
      ASSIGN_OR_RETURN(Stage::Output output, stage->Run(steps[i], activations[i]));
      activations[i] = std::move(output.activations);
    }
    for (int index = 0;; ++index) {
      const std::string piece = stage->StatsPiece(index);
      if (piece.empty()) break;
      RETURN_IF_ERROR(take(piece));
    }
    if (layer + 1 < model.LayerCount()) {
      const int vectors = model.VectorsBefore(layer + 1);
      residuals.push_back(MedianSquaredLength(activations, model.hidden * vectors) / vectors);
    }
    done_bytes += model::LayerCost(model.layers[layer]).bytes;
  }
  return residuals;
}

}  // namespace caravan::worker
