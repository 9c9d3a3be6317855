#include "worker/stage.h"

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"
#include "model/checkpoint.h"
#include "model/memory/scratch.h"
#include "model/share.h"
#include "worker/calibration/calibration.h"
#include "worker/disk/cache_engine.h"
#include "worker/step/decode_loop.h"
#include "worker/step/layer_stack.h"
#include "worker/step/step_input.h"
#include "worker/step/step_layout.h"
#include "worker/step/step_output.h"

namespace caravan::worker {
namespace {

// Returns whether the order can miss, in which case the other members need to know its result.
bool CanMiss(const proto::CacheOrder& order) {
  return order.action == proto::CacheOrder::Action::kFind || order.action == proto::CacheOrder::Action::kLoad;
}

class ModelStage : public Stage {
 public:
  ModelStage(const StageSpec& spec, std::unique_ptr<kernels::Device> device, std::unique_ptr<HostWeights> host,
             Loader::Progress progress)
      : spec_(spec),
        host_(std::move(host)),
        model_(host_->model()),
        calibration_(spec.calibrate ? std::make_unique<Calibration>() : nullptr),
        device_(std::move(device)),
        group_(*device_, spec.share, model::LargestExchange(model_, spec)),
        loader_(*device_, group_, *host_, calibration_.get(), spec, std::move(progress)),
        loops_(*device_),
        input_(loader_, model_),
        layers_(loader_, model_),
        output_(loader_, model_, layers_),
        workspace_floats_(model::ActivationFloats(model_, spec)),
        workspace_(loader_.Allocate(workspace_floats_)) {}

  // Reports any failure of the loading that the constructor has done.
  Status FinishLoading(const model::Checkpoint& checkpoint) {
    RETURN_IF_ERROR(loader_.status());
    std::vector<std::filesystem::path> paths;
    for (const model::CheckpointFile& file : checkpoint.files()) paths.push_back(file.mtime_path);
    ASSIGN_OR_RETURN(cache_engine_,
                     CacheEngine::Open(*device_, layers_.storage(), spec_, checkpoint.fingerprint(), paths));
    return OkStatus();
  }

  kernels::Device& device() override { return *device_; }

  ExpertCacheUse expert_cache_use() const override { return host_->expert_cache_use(); }

  DiskUse disk_use() const override { return cache_engine_->disk_use(); }

  DeviceUse device_use() const override { return loops_.use(); }

  std::string StatsPiece(int index) const override { return calibration_ ? calibration_->Piece(index) : ""; }

  // After kAborted, this process cannot use the device again and would fail every later step, so it exits.
  StatusOr<Output> Run(const proto::Step& step, std::span<const float> activations, const StepPeers& peers) override {
    StatusOr<Output> output = Compute(step, activations, peers);
    if (!absl::IsAborted(output.status())) return output;
    Log(LogLevel::kError, "{}; only a new process can use it again", Message(output.status()));
    std::_Exit(EXIT_FAILURE);
  }

 private:
  StatusOr<Output> Compute(const proto::Step& step, std::span<const float> activations, const StepPeers& peers) {
    ASSIGN_OR_RETURN(StepLayout layout, StepLayout::Of(step, model_, spec_));
    const InputActivations input{peers.device_input.empty() ? activations : peers.device_input,
                                 !peers.device_input.empty()};
    if (const size_t expected = layout.tokens.size() * input_.Width(); input.values.size() != expected) {
      return Invalid("step {} came with {} activations, not {}", step.id, input.values.size(), expected);
    }
    RETURN_IF_ERROR(group_.BeginStep(peers.exchange, peers.device_exchange));

    Output output;
    ASSIGN_OR_RETURN(output.missed, cache_engine_->CarryOut(step.orders));
    // The leader reports the step as done. In a step without segments, only this exchange makes it wait for the others.
    if (step.segments.empty() || std::ranges::any_of(step.orders, CanMiss))
      output.missed = group_.Union(output.missed, step.orders.size());
    if (step.segments.empty()) {
      RETURN_IF_ERROR(group_.Synchronize());
      return output;
    }

    if (const proto::Segment& first = step.segments.front(); first.loop > 0) {
      const auto forward = [this] { return LoopForward(); };
      ASSIGN_OR_RETURN(output.segments.emplace_back(), loops_.Run(first, forward, peers.drawn));
      return output;
    }

    Workspace space(workspace_, workspace_floats_);
    const kernels::Rows residuals = input_.Begin(layout, input, space);
    layers_.Run(residuals, space);
    RETURN_IF_ERROR(output_.Finish(layout, step.segments.size(), peers, residuals, space, output));
    return output;
  }

  // Implements DecodeLoop::forward.
  kernels::Rows LoopForward() const {
    Workspace space(workspace_, workspace_floats_);
    const kernels::Rows residuals = input_.EmbedLoopToken(space);
    layers_.Run(residuals, space);
    return output_.LoopLogits(residuals, space);
  }

  const StageSpec spec_;
  std::unique_ptr<HostWeights> host_;
  const model::Model& model_;
  std::unique_ptr<Calibration> calibration_;  // null unless the spec asks for it
  std::unique_ptr<kernels::Device> device_;
  Group group_;
  Loader loader_;
  LoopRunner loops_;
  StepInput input_;
  LayerStack layers_;
  StepOutput output_;
  const int64_t workspace_floats_;
  float* const workspace_;
  std::unique_ptr<CacheEngine> cache_engine_;
};

}  // namespace

StatusOr<std::unique_ptr<Stage>> Stage::Load(const model::Checkpoint& checkpoint, const StageSpec& spec,
                                             const Progress& progress) {
  if (spec.threads < 1) return Invalid("a stage cannot run on {} threads", spec.threads);
  if (spec.calibrate && spec.device != DeviceKind::kCpu) return Invalid("a GPU cannot calibrate; use `device: cpu`");
  if (spec.share.balance_shared_expert && spec.device != DeviceKind::kCpu)
    return Invalid("a GPU cannot even out a group's work");
  const kernels::CudaOptions gpu{spec.gpu.index, spec.gpu.bytes, spec.threads,
                                 model::HasLoops(checkpoint.model(), spec)};
  ASSIGN_OR_RETURN(auto device, spec.device == DeviceKind::kCuda ? kernels::MakeCudaDevice(gpu)
                                                                 : kernels::MakeCpuDevice(spec.threads));
  return LoadOn(std::move(device), checkpoint, spec, progress);
}

StatusOr<std::unique_ptr<Stage>> Stage::LoadOn(std::unique_ptr<kernels::Device> device,
                                               const model::Checkpoint& checkpoint, const StageSpec& spec,
                                               const Progress& progress) {
  RETURN_IF_ERROR(model::CheckStageSpec(checkpoint.model(), spec));
  if (spec.pages < 1 || spec.slots < 1 || spec.step_tokens < 1) {
    return Invalid("a stage cannot run with {} pages, {} slots and {} tokens a step", spec.pages, spec.slots,
                   spec.step_tokens);
  }
  int64_t done = 0;
  int64_t total = 0;
  ASSIGN_OR_RETURN(auto host, HostWeights::Load(checkpoint, spec, [&](int64_t bytes, int64_t host_total) {
                     return !progress || progress(done = bytes, total = host_total);
                   }));
  // Weights for a GPU are read only while the stage is constructed.
  auto stage = std::make_unique<ModelStage>(spec, std::move(device), std::move(host), [=](int64_t bytes) mutable {
    return !progress || progress(done += bytes, total += bytes);
  });
  RETURN_IF_ERROR(stage->FinishLoading(checkpoint));
  return stage;
}

}  // namespace caravan::worker
