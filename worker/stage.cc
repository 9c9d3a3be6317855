#include "worker/stage.h"

#include <optional>

#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"
#include "model/checkpoint.h"
#include "model/scratch.h"
#include "worker/layers/decoder_layer.h"
#include "worker/step_layout.h"

namespace caravan {
namespace {

class ModelStage : public Stage {
 public:
  ModelStage(const Model& model, const StageSpec& spec, std::unique_ptr<Device> device,
             std::unique_ptr<HostWeights> host)
      : model_(model),
        spec_(spec),
        host_(std::move(host)),
        device_(std::move(device)),
        loader_(*device_, *host_, spec) {
    if (spec.layers.begin == 0) embedding_ = loader_.LoadTable(model.embedding);
    for (int layer = spec.layers.begin; layer < spec.layers.end; ++layer) layers_.emplace_back(loader_, model, layer);
    if (spec.layers.end == model.LayerCount()) {
      head_.emplace(Head{{loader_, model.output_norm, model.output_score, model.VectorsBefore(spec.layers.end)},
                         loader_.Load(model.head)});
    }
    workspace_floats_ = ActivationFloats(model, spec);
    workspace_ = loader_.Allocate(workspace_floats_);
  }

  const Status& load_status() const { return loader_.status(); }

  ExpertCacheUse expert_cache_use() const override { return host_->expert_cache_use(); }

  StatusOr<Output> Run(const Step& step, std::span<const float> activations, const StepPeers&) override {
    ASSIGN_OR_RETURN(const StepLayout layout, StepLayout::Of(step, model_, spec_));
    const size_t tokens = layout.tokens.size();
    const int width_in = embedding_ ? 0 : model_.hidden * model_.VectorsBefore(spec_.layers.begin);
    if (activations.size() != tokens * width_in) {
      return Invalid("step {} came with {} activations, not {}", step.id, activations.size(), tokens * width_in);
    }

    Workspace space(workspace_, workspace_floats_);
    const Rows residuals = space.Take({.count = static_cast<int>(tokens), .step_count = layout.step_count},
                                      model_.hidden * model_.VectorsBefore(spec_.layers.end));
    device_->Begin({layout.tokens, layout.sequences});
    if (embedding_) {
      device_->Embed(**embedding_, residuals.Columns(0, model_.hidden));
    } else {
      device_->Write(activations, residuals.Columns(0, width_in));
    }
    for (const DecoderLayer& layer : layers_) {
      layer.Mix(residuals, space);
      if (!head_ || &layer != &layers_.back()) layer.FeedForward(residuals, space);
    }

    Output output;
    if (head_) {
      output.segments.resize(step.segments.size());
      RETURN_IF_ERROR(Finish(*head_, layout, residuals, space, output.segments));
    } else {
      output.activations.resize(tokens * residuals.width);
      RETURN_IF_ERROR(device_->Read(residuals, output.activations));
    }
    return output;
  }

 private:
  struct Head {
    ResidualReader input;
    Linear weights;
  };

  // Runs the model's last feed-forward and its head. Nothing remembers those, so only rows that need logits take part.
  Status Finish(const Head& head, const StepLayout& layout, Rows residuals, Workspace space,
                std::span<SegmentResult> results) {
    const int count = static_cast<int>(layout.draws.size());
    if (count == 0) return device_->Read(residuals.Slice(0, 0), {});
    if (count < residuals.count) {
      const Rows wanted = space.Take({.count = count, .step_count = layout.output_step_count}, residuals.width);
      device_->Gather(residuals, layout.output_rows, wanted);
      residuals = wanted;
    }
    layers_.back().FeedForward(residuals, space);
    const Rows normed = head.input.Read(residuals, space);

    for (int first = 0; first < count; first += kLogitRows) {
      const Rows in = normed.Slice(first, std::min(kLogitRows, count - first));
      const Rows logits = Workspace(space).Take(in, model_.vocabulary);
      device_->Project(in, {{*head.weights, logits}});
      ASSIGN_OR_RETURN(auto drawn, device_->Sample(logits, std::span(layout.draws).subspan(first, in.count)));
      for (int row = first; StatusOr<ScoredToken> & token : drawn) {
        SegmentResult& result = results[layout.output_segments[row]];
        result.status.Update(token.status());
        if (token.ok()) (layout.draws[row].target ? result.scored : result.sampled).push_back(*std::move(token));
        ++row;
      }
    }
    return OkStatus();
  }

  const Model& model_;
  const StageSpec spec_;
  std::unique_ptr<HostWeights> host_;
  std::unique_ptr<Device> device_;
  Loader loader_;
  std::optional<Linear> embedding_;
  std::vector<DecoderLayer> layers_;
  std::optional<Head> head_;
  int64_t workspace_floats_ = 0;
  float* workspace_ = nullptr;
};

}  // namespace

StatusOr<std::unique_ptr<Stage>> Stage::Load(const Checkpoint& checkpoint, const StageSpec& spec,
                                             const Progress& progress) {
  if (spec.threads < 1) return Invalid("a stage cannot run on {} threads", spec.threads);
  const Rope& rope = checkpoint.model().rope;
  const CudaOptions gpu{spec.gpu, spec.threads, spec.precision};
  ASSIGN_OR_RETURN(auto device,
                   spec.device == DeviceKind::kCuda ? MakeCudaDevice(gpu, rope) : MakeCpuDevice(spec.threads, rope));
  return LoadOn(std::move(device), checkpoint, spec, progress);
}

StatusOr<std::unique_ptr<Stage>> Stage::LoadOn(std::unique_ptr<Device> device, const Checkpoint& checkpoint,
                                               const StageSpec& spec, const Progress& progress) {
  const Model& model = checkpoint.model();
  if (spec.layers.begin < 0 || spec.layers.size() < 1 || spec.layers.end > model.LayerCount()) {
    return Invalid("layers {}-{} are not among the model's {}", spec.layers.begin, spec.layers.end - 1,
                   model.LayerCount());
  }
  if (spec.pages < 1 || spec.slots < 1 || spec.step_tokens < 1) {
    return Invalid("a stage cannot run with {} pages, {} slots and {} tokens a step", spec.pages, spec.slots,
                   spec.step_tokens);
  }
  ASSIGN_OR_RETURN(auto host, HostWeights::Load(checkpoint, spec, progress));
  auto stage = std::make_unique<ModelStage>(model, spec, std::move(device), std::move(host));
  RETURN_IF_ERROR(stage->load_status());
  return stage;
}

}  // namespace caravan
