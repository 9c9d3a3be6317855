// Runs a range of a model's layers. It knows nothing of the network.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/inference/device_use.h"
#include "base/inference/stage_spec.h"
#include "base/status.h"
#include "proto/step.h"

namespace caravan::kernels {
class Device;
}  // namespace caravan::kernels

namespace caravan::model {
class Checkpoint;
}  // namespace caravan::model

namespace caravan::worker {

class DeviceExchange;
class Exchange;

// A step's connections to the rest of the cluster.
struct StepPeers {
  // Connects the members of a group. A lone worker needs none.
  Exchange* exchange = nullptr;

  // Waits for the step's masks. If the step has any, the member that samples calls it once, when the first logits are
  // ready. A failure fails the step.
  std::function<StatusOr<proto::StepMasks>()> masks;

  // These keep values in the device's memory. `device_exchange` carries the members' rows instead of `exchange`,
  // `device_input` holds the previous stage's output instead of `activations`, and `device_output` receives this
  // stage's output instead of Output::activations.
  DeviceExchange* device_exchange = nullptr;
  std::span<const float> device_input;
  std::span<float> device_output;

  // Receives a decode loop's tokens as they are sampled, on the thread that runs the step. It is also called with none
  // while that thread waits for a GPU. Returning false ends the loop within a token or two. If it is not set, all the
  // tokens are in the step's output.
  std::function<bool(std::span<const ScoredToken>)> drawn;
};

// Not thread-safe: one thread loads it and runs its steps.
class Stage {
 public:
  // Called with the bytes loaded so far and the total. Bytes for a GPU are added to both as they are read. Returning
  // false cancels the load.
  using Progress = std::function<bool(int64_t done, int64_t total)>;

  // Maps and reads the stage's weights, so that no step waits for the disk unless the spec has an expert cache.
  // `checkpoint` must outlive the stage.
  static StatusOr<std::unique_ptr<Stage>> Load(const model::Checkpoint& checkpoint, const StageSpec& spec,
                                               const Progress& progress = {});

  // Does the same on a given device, ignoring the spec's device and threads.
  static StatusOr<std::unique_ptr<Stage>> LoadOn(std::unique_ptr<kernels::Device> device,
                                                 const model::Checkpoint& checkpoint, const StageSpec& spec,
                                                 const Progress& progress = {});

  virtual ~Stage() = default;

  // In a group, only the leader's output is used.
  struct Output {
    std::vector<float> activations;              // for the next stage; empty on the last
    std::vector<proto::SegmentResult> segments;  // on the last stage
    std::vector<int> missed;  // the indices of the cache orders that missed on any member of this stage, ascending
    int64_t device_output_floats = 0;  // the activations that the device has finished writing to the device_output
  };

  // `activations` is the previous stage's output for this step, and empty on the first stage. Steps must run in the
  // order in which they were scheduled. A step that does not fit the stage's spec or model is refused.
  // Every member of a group is given the same step and activations.
  virtual StatusOr<Output> Run(const proto::Step& step, std::span<const float> activations,
                               const StepPeers& peers = {}) = 0;

  // Returns the device, for code that uses its memory between steps.
  virtual kernels::Device& device() = 0;

  // These counters start when the stage is loaded.
  virtual ExpertCacheUse expert_cache_use() const = 0;
  virtual DiskUse disk_use() const = 0;
  virtual DeviceUse device_use() const = 0;  // may be called from within StepPeers::drawn

  // See Calibration::Piece. Empty unless the spec says to calibrate.
  virtual std::string StatsPiece(int index) const = 0;
};

}  // namespace caravan::worker
