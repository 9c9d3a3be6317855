#include "worker/stage.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/log.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"
#include "model/checkpoint.h"
#include "model/memory/scratch.h"
#include "model/share.h"
#include "worker/calibration/calibration.h"
#include "worker/decode_loop.h"
#include "worker/disk/cache_keeper.h"
#include "worker/layers/decoder_layer.h"
#include "worker/layers/vocabulary.h"
#include "worker/step_layout.h"

namespace caravan {
namespace {

// Whether a member's peers need to hear how the order went.
bool CanMiss(const CacheOrder& order) {
  return order.action == CacheOrder::Action::kFind || order.action == CacheOrder::Action::kLoad;
}

class ModelStage : public Stage {
 public:
  ModelStage(const StageSpec& spec, std::unique_ptr<Device> device, std::unique_ptr<HostWeights> host,
             Loader::Progress progress)
      : spec_(spec),
        host_(std::move(host)),
        model_(host_->model()),
        calibration_(spec.calibrate ? std::make_unique<Calibration>() : nullptr),
        device_(std::move(device)),
        group_(*device_, spec.share, LargestExchange(model_, spec)),
        loader_(*device_, group_, *host_, calibration_.get(), spec, std::move(progress)),
        loops_(*device_) {}

  Status Build(const Checkpoint& checkpoint) {
    if (spec_.layers.begin == 0) embedding_.emplace(loader_, model_);
    CacheStorage storage;
    for (int layer = spec_.layers.begin; layer < spec_.layers.end; ++layer) {
      layers_.emplace_back(loader_, model_, layer);
      storage.page_layers.resize(loader_.pages().size(), layer);
      storage.slot_layers.resize(loader_.states().size(), layer);
      const auto* routed = std::get_if<RoutedMlp>(&model_.layers[layer].feed_forward);
      if (routed != nullptr && !routed->experts.empty()) ++storage.routed_layers;
    }
    storage.pages = loader_.pages();
    storage.slots = loader_.states();
    if (spec_.layers.end == model_.LayerCount()) head_.emplace(loader_, model_);
    workspace_floats_ = ActivationFloats(model_, spec_);
    workspace_ = loader_.Allocate(workspace_floats_);
    RETURN_IF_ERROR(loader_.status());
    std::vector<std::filesystem::path> paths;
    for (const CheckpointFile& file : checkpoint.files()) paths.push_back(file.dated);
    ASSIGN_OR_RETURN(keeper_, CacheKeeper::Open(*device_, std::move(storage), spec_, checkpoint.fingerprint(), paths));
    return OkStatus();
  }

  Device& device() override { return *device_; }

  ExpertCacheUse expert_cache_use() const override { return host_->expert_cache_use(); }

  DiskUse disk_use() const override { return keeper_->disk_use(); }

  DeviceUse device_use() const override { return loops_.use(); }

  std::string TallyPiece(int index) const override { return calibration_ ? calibration_->Piece(index) : ""; }

  // A device that says kAborted is of no more use to this process, which would fail every step from now on.
  StatusOr<Output> Run(const Step& step, std::span<const float> activations, const StepPeers& peers) override {
    StatusOr<Output> output = Compute(step, activations, peers);
    if (!absl::IsAborted(output.status())) return output;
    Log(LogLevel::kError, "{}; only a new process can use it again", Message(output.status()));
    std::_Exit(EXIT_FAILURE);
  }

 private:
  StatusOr<Output> Compute(const Step& step, std::span<const float> activations, const StepPeers& peers) {
    ASSIGN_OR_RETURN(StepLayout layout, StepLayout::Of(step, model_, spec_));
    if (!peers.inlet.empty()) activations = peers.inlet;
    if (const size_t expected = layout.tokens.size() * WidthIn(); activations.size() != expected) {
      return Invalid("step {} came with {} activations, not {}", step.id, activations.size(), expected);
    }
    RETURN_IF_ERROR(group_.BeginStep(peers.exchange, peers.device_exchange));

    Output output;
    ASSIGN_OR_RETURN(output.missed, keeper_->CarryOut(step.orders));
    // A step is done once its leader says so, and without segments nothing else would make it wait for the others.
    if (step.segments.empty() || std::ranges::any_of(step.orders, CanMiss))
      output.missed = group_.Union(output.missed, step.orders.size());
    if (step.segments.empty()) {
      RETURN_IF_ERROR(Settle());
      return output;
    }

    if (const Segment& first = step.segments.front(); first.loop > 0) {
      const auto forward = [this] { return NextLogits(); };
      ASSIGN_OR_RETURN(output.segments.emplace_back(), loops_.Run(first, forward, peers.drawn));
      return output;
    }

    Workspace space(workspace_, workspace_floats_);
    const Rows residuals = Forward(layout, activations, !peers.inlet.empty(), space);
    if (head_) {
      output.segments.resize(step.segments.size());
      RETURN_IF_ERROR(Finish(*head_, layout, peers, residuals, space, output.segments));
    } else if (!peers.outlet.empty()) {
      output.outlet_floats = int64_t{residuals.count} * residuals.width;
      CARAVAN_CHECK(output.outlet_floats <= std::ssize(peers.outlet));
      device_->Copy(residuals, {peers.outlet.data(), residuals.count, residuals.width, residuals.width});
      RETURN_IF_ERROR(Settle());
    } else if (group_.leads() && group_.status().ok()) {
      output.activations.resize(layout.tokens.size() * residuals.width);
      RETURN_IF_ERROR(device_->Read(residuals, output.activations));
    } else {
      RETURN_IF_ERROR(Settle());
    }
    return output;
  }

  int WidthIn() const { return embedding_ ? 0 : model_.hidden * model_.VectorsBefore(spec_.layers.begin); }

  // Waits for the device, and tells what has gone wrong there or in the group.
  Status Settle() {
    Status status = group_.status();
    status.Update(device_->Read({workspace_, 0, model_.hidden, model_.hidden}, {}));
    return status;
  }

  // Returns the residuals after the stage's layers, but for the model's last feed-forward.
  Rows Forward(const StepLayout& layout, std::span<const float> activations, bool on_device, Workspace& space) {
    const Rows residuals = TakeResiduals(static_cast<int>(layout.tokens.size()), layout.decode_count, space);
    if (embedding_) {
      device_->Begin({embedding_->RowsFor(layout.tokens), layout.sequences});
      embedding_->Apply(residuals.Columns(0, model_.hidden));
    } else {
      device_->Begin({layout.tokens, layout.sequences});
      const Rows in = residuals.Columns(0, WidthIn());
      on_device ? device_->Copy({const_cast<float*>(activations.data()), in.count, in.width, in.width}, in)
                : device_->Write(activations, in);
    }
    RunLayers(residuals, space);
    return residuals;
  }

  // The same and the head, for a turn of a loop.
  Rows NextLogits() {
    Workspace space(workspace_, workspace_floats_);
    const Rows residuals = TakeResiduals(1, 1, space);
    embedding_->Apply(residuals.Columns(0, model_.hidden));
    RunLayers(residuals, space);
    layers_.back().FeedForward(residuals, space);
    const Rows normed = head_->Read(residuals, space);
    return head_->Logits(normed, space);
  }

  Rows TakeResiduals(int count, int decode_count, Workspace& space) const {
    return space.Take({.count = count, .decode_count = decode_count},
                      model_.hidden * model_.VectorsBefore(spec_.layers.end));
  }

  void RunLayers(Rows residuals, Workspace space) {
    for (const DecoderLayer& layer : layers_) {
      if (!group_.status().ok()) break;
      layer.Mix(residuals, space);
      if (!head_ || &layer != &layers_.back()) layer.FeedForward(residuals, space);
    }
  }

  // Runs the model's last feed-forward and its head. Nothing remembers those, so only rows that need logits take part.
  Status Finish(const Head& head, StepLayout& layout, const StepPeers& peers, Rows residuals, Workspace space,
                std::span<SegmentResult> results) {
    const int count = static_cast<int>(layout.draws.size());
    if (count == 0 || !group_.status().ok()) return Settle();
    if (count < residuals.count) {
      const Rows wanted = space.Take({.count = count, .decode_count = layout.output_step_count}, residuals.width);
      device_->Gather(residuals, layout.output_rows, wanted);
      residuals = wanted;
    }
    layers_.back().FeedForward(residuals, space);
    const Rows normed = head.Read(residuals, space);

    StepMasks masks;
    for (int first = 0; first < count; first += kLogitRows) {
      const Rows logits = head.Logits(normed.Slice(first, std::min(kLogitRows, count - first)), space);
      if (!group_.status().ok()) return Settle();
      if (!group_.leads()) continue;
      if (first == 0 && !layout.masked_draws.empty()) {
        RETURN_IF_ERROR(Settle());  // or a GPU would not start until the masks had come
        ASSIGN_OR_RETURN(masks, peers.masks ? peers.masks() : StepMasks());
        RETURN_IF_ERROR(layout.ApplyMasks(masks));
      }
      RETURN_IF_ERROR(Sample(layout, first, logits, results));
    }
    return group_.leads() ? OkStatus() : Settle();
  }

  // Makes the layout's draws from `first` on, one for each row of `logits`.
  Status Sample(const StepLayout& layout, int first, Rows logits, std::span<SegmentResult> results) {
    const std::span<const Draw> draws = std::span(layout.draws).subspan(first, logits.count);
    std::vector<std::vector<float>> reported(logits.count);
    for (int row = 0; row < logits.count; ++row) {
      if (!draws[row].params->report_logits) continue;
      reported[row].resize(logits.width);
      RETURN_IF_ERROR(device_->Read(logits.Slice(row, 1), reported[row]));
    }
    ASSIGN_OR_RETURN(auto drawn, device_->Sample(logits, draws));
    for (int row = 0; row < logits.count; ++row) {
      SegmentResult& result = results[layout.output_segments[first + row]];
      result.status.Update(drawn[row].status());
      if (!result.status.ok()) continue;
      drawn[row]->logits = std::move(reported[row]);
      (draws[row].target ? result.scored : result.sampled).push_back(*std::move(drawn[row]));
    }
    return OkStatus();
  }

  const StageSpec spec_;
  std::unique_ptr<HostWeights> host_;
  const Model& model_;
  std::unique_ptr<Calibration> calibration_;  // null unless the spec asks for it
  std::unique_ptr<Device> device_;
  Group group_;
  Loader loader_;
  LoopRunner loops_;
  std::optional<Embedding> embedding_;
  std::vector<DecoderLayer> layers_;
  std::optional<Head> head_;
  int64_t workspace_floats_ = 0;
  float* workspace_ = nullptr;
  std::unique_ptr<CacheKeeper> keeper_;
};

}  // namespace

StatusOr<std::unique_ptr<Stage>> Stage::Load(const Checkpoint& checkpoint, const StageSpec& spec,
                                             const Progress& progress) {
  if (spec.threads < 1) return Invalid("a stage cannot run on {} threads", spec.threads);
  if (spec.calibrate && spec.device != DeviceKind::kCpu) return Invalid("a GPU cannot calibrate; use `device: cpu`");
  if (spec.share.even_out && spec.device != DeviceKind::kCpu) return Invalid("a GPU cannot even out a group's work");
  const Rope& rope = checkpoint.model().rope;
  const CudaOptions gpu{spec.gpu, spec.threads, spec.precision, HasLoops(checkpoint.model(), spec)};
  ASSIGN_OR_RETURN(auto device,
                   spec.device == DeviceKind::kCuda ? MakeCudaDevice(gpu, rope) : MakeCpuDevice(spec.threads, rope));
  return LoadOn(std::move(device), checkpoint, spec, progress);
}

StatusOr<std::unique_ptr<Stage>> Stage::LoadOn(std::unique_ptr<Device> device, const Checkpoint& checkpoint,
                                               const StageSpec& spec, const Progress& progress) {
  RETURN_IF_ERROR(CheckPart(checkpoint.model(), spec));
  if (spec.pages < 1 || spec.slots < 1 || spec.step_tokens < 1) {
    return Invalid("a stage cannot run with {} pages, {} slots and {} tokens a step", spec.pages, spec.slots,
                   spec.step_tokens);
  }
  int64_t done = 0;
  int64_t total = 0;
  ASSIGN_OR_RETURN(auto host, HostWeights::Load(checkpoint, spec, [&](int64_t bytes, int64_t host_total) {
                     return !progress || progress(done = bytes, total = host_total);
                   }));
  // What goes to a GPU is read only as the stage is built.
  auto stage = std::make_unique<ModelStage>(spec, std::move(device), std::move(host), [=](int64_t bytes) mutable {
    return !progress || progress(done += bytes, total += bytes);
  });
  RETURN_IF_ERROR(stage->Build(checkpoint));
  return stage;
}

}  // namespace caravan
