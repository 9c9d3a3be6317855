// Puts a stage's weights and caches on its device, and owns them there.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/device.h"
#include "model/model.h"
#include "worker/layers/group.h"
#include "worker/store/host_weights.h"

namespace caravan {

class Calibration;

// A linear layer on the device, or one for each head. A member of a group has a slice of it, or nothing.
struct Linear {
  const Weights* weights = nullptr;
  int outputs = 0;
  int first_output = 0;  // where the slice starts among the whole matrix's outputs
  const float* bias = nullptr;

  explicit operator bool() const { return weights != nullptr; }
  const Weights& operator*() const { return *weights; }

  // The projection that writes `out`.
  Projection To(const Rows& out) const { return {*weights, out, bias}; }

  // The projection that writes the slice's own columns of the whole matrix's result.
  Projection ToColumnsOf(const Rows& whole) const { return To(whole.Columns(first_output, outputs)); }
};

// After a failure, calls return nulls and status() tells the first cause, so layers can be built without checks.
class Loader {
 public:
  // Told of more bytes that have been read for a GPU. Returning false cancels the load.
  using Progress = std::function<bool(int64_t bytes)>;

  // `calibration` may be null. `host` is told to release each weight that the device has copied.
  Loader(Device& device, Group& group, HostWeights& host, Calibration* calibration, const StageSpec& spec,
         Progress progress)
      : device_(device),
        group_(group),
        host_(host),
        calibration_(calibration),
        spec_(spec),
        progress_(std::move(progress)) {}

  Device& device() const { return device_; }
  Group& group() const { return group_; }
  const StageSpec& spec() const { return spec_; }
  const Status& status() const { return status_; }

  Linear Load(const Weight& weight) { return Load(std::span(&weight, 1), spec_.precision); }
  Linear Load(const Weight& weight, const std::optional<Weight>& bias);
  Linear Load(std::span<const Weight> heads, Precision precision);

  // For Device::Embed() alone.
  Linear LoadTable(const Weight& table);

  // Copies each head's transpose, with its values exact.
  Linear LoadTransposed(std::span<const Weight> heads);

  // Null if the member holds none.
  Experts* LoadExperts(const RoutedMlp& mlp);

  // Loads feed-forwards whose matrices are always active, so that they can be run as experts are.
  Experts* LoadAsExperts(std::span<const Mlp> mlps);

  // All of a small weight's values, on the host.
  std::vector<float> Decode(const Weight& weight) const { return DecodeMatrix(host_.View(weight)); }
  const float* Upload(std::span<const float> values);

  float* Allocate(int64_t floats);
  // Layers with the same RoPE get the same table.
  const RopeTable* LoadRope(const Rope& rope);

  // These allocate what the kind of layer says it keeps for each sequence. Null for a member that has no heads.
  KvCache* NewKvCache(const SublayerKind auto& kind) {
    return NewKvCache(kind.MemoryPerSequence(spec_.kv_type).kv_cache);
  }
  DeltaState* NewDeltaState(const SublayerKind auto& kind) {
    return NewDeltaState(kind.MemoryPerSequence(spec_.kv_type).recurrent_state);
  }

  // The storage of all the caches and of all the states so far, in the order of their layers.
  const std::vector<Rows>& pages() const { return pages_; }
  const std::vector<Rows>& states() const { return states_; }

 private:
  class ExpertsForGpu;

  KvCache* NewKvCache(const CacheShape& shape);
  DeltaState* NewDeltaState(const DeltaShape& shape);
  bool IsInRam(const RoutedMlp& mlp) const;
  Matrix Observed(Matrix matrix, const Weight& origin) const;
  bool for_gpu() const { return spec_.device == DeviceKind::kCuda; }
  Status ReportRead(const Weight& weight);
  void ReleaseFromHost(const Weight& weight);

  template <class T>
  T* Keep(StatusOr<std::unique_ptr<T>> made) {
    status_.Update(made.status());
    return made.ok() ? static_cast<T*>(kept_.emplace_back(*std::move(made)).get()) : nullptr;
  }

  Device& device_;
  Group& group_;
  HostWeights& host_;
  Calibration* calibration_;
  StageSpec spec_;
  Progress progress_;
  Status status_;
  bool reads_table_ = false;  // the device reads the embedding where the host has it
  std::vector<std::vector<std::byte>> copies_;
  std::vector<std::shared_ptr<void>> kept_;
  std::vector<std::pair<Rope, const RopeTable*>> ropes_;
  std::vector<Rows> pages_, states_;
};

}  // namespace caravan
