#include "worker/stage_runner.h"

#include <chrono>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/machine.h"
#include "model/checkpoint.h"
#include "worker/stage.h"

namespace caravan {
namespace {

// Replaces the activations of `transit` with the stage's own, and returns the last stage's results.
std::vector<SegmentResult> Compute(Stage& stage, const std::string& worker, Transit& transit) {
  const auto start = std::chrono::steady_clock::now();
  Stage::Output output;
  if (transit.status.ok()) {
    StatusOr<Stage::Output> computed = stage.Run(transit.step, transit.activations);
    if (computed.ok()) {
      output = *std::move(computed);
    } else {
      transit.status = Error(StatusCode::kInternal, "worker {}: {}", worker, Message(computed.status()));
    }
  }
  transit.busy.push_back(std::chrono::steady_clock::now() - start);
  transit.activations = std::move(output.activations);
  if (!transit.status.ok()) output.segments.assign(transit.step.segments.size(), {.status = transit.status});
  return std::move(output.segments);
}

}  // namespace

StageRunner::StageRunner(LoadOrder order, Reporter report)
    : order_(std::move(order)), report_(std::move(report)), thread_([this](const std::stop_token& stop) {
        const Status status = LoadAndServe(stop);
        if (status.ok() || stop.stop_requested()) return;
        {
          const std::lock_guard lock(mutex_);
          failure_ = status;
        }
        report_(LoadReport{status});
      }) {}

void StageRunner::BeginEpoch(Epoch epoch, std::shared_ptr<Link> next) {
  const std::lock_guard lock(mutex_);
  epoch_ = epoch;
  next_ = std::move(next);
  inbox_.clear();
}

void StageRunner::Enqueue(Transit transit) {
  {
    const std::lock_guard lock(mutex_);
    if (transit.step.epoch != epoch_) return;
    inbox_.push_back(std::move(transit));
  }
  arrived_.notify_one();
}

Heartbeat StageRunner::Progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

Status StageRunner::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Status StageRunner::LoadAndServe(const std::stop_token& stop) {
  if (!order_.cpus.empty()) RETURN_IF_ERROR(PinThread(order_.cpus));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(order_.model, std::exchange(order_.headers, {})));
  if (checkpoint.fingerprint() != order_.fingerprint) {
    return Error(StatusCode::kFailedPrecondition,
                 "{} differs from the coordinator's checkpoint; give every node a copy of the same files",
                 order_.model);
  }
  const auto note_progress = [&](int64_t done, int64_t /*total*/) {
    const std::lock_guard lock(mutex_);
    progress_.loaded_bytes = done;
    return !stop.stop_requested();
  };
  ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Load(checkpoint, order_.spec, note_progress));
  Log(LogLevel::kDebug, "loaded layers {}-{}", order_.spec.layers.begin, order_.spec.layers.end - 1);
  report_(LoadReport{});

  while (true) {
    std::unique_lock lock(mutex_);
    progress_.working = false;
    progress_.expert_cache = stage->expert_cache_use();
    arrived_.wait(lock, stop, [&] { return !inbox_.empty(); });
    if (stop.stop_requested()) return OkStatus();
    Transit transit = std::move(inbox_.front());
    inbox_.pop_front();
    const std::shared_ptr<Link> next = next_;
    progress_.working = true;
    ++progress_.steps;
    lock.unlock();

    std::vector<SegmentResult> results = Compute(*stage, order_.name, transit);
    if (next != nullptr) {
      next->Send(std::move(transit));
    } else {
      report_(StepReport{{transit.step.epoch, transit.step.id, std::move(results)}, std::move(transit.busy)});
    }
  }
}

}  // namespace caravan
