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

namespace caravan::worker {

class Calibration;

// A linear layer on the device, or one for each head. A member of a group has a slice of it, or nothing.
struct Linear {
  const kernels::Weights* weights = nullptr;
  int outputs = 0;
  int first_output = 0;  // where the slice starts among the whole matrix's outputs
  const float* bias = nullptr;

  explicit operator bool() const { return weights != nullptr; }
  const kernels::Weights& operator*() const { return *weights; }

  // The projection that writes `out`.
  kernels::Projection To(const kernels::Rows& out) const { return {*weights, out, bias}; }

  // The projection that writes the slice's own columns of the whole matrix's result.
  kernels::Projection ToColumnsOf(const kernels::Rows& whole) const { return To(whole.Columns(first_output, outputs)); }
};

// After a failure, calls return nulls and status() returns the first error, so layers can be built without checks.
class Loader {
 public:
  // Called with each further count of bytes that were read for a GPU. Returning false cancels the load.
  using Progress = std::function<bool(int64_t bytes)>;

  // `calibration` may be null. `host` is told to release each weight that the device has copied.
  Loader(kernels::Device& device, Group& group, HostWeights& host, Calibration* calibration, const StageSpec& spec,
         Progress progress)
      : device_(device),
        group_(group),
        host_(host),
        calibration_(calibration),
        spec_(spec),
        progress_(std::move(progress)) {}

  kernels::Device& device() const { return device_; }
  Group& group() const { return group_; }
  const StageSpec& spec() const { return spec_; }
  const Status& status() const { return status_; }

  Linear Load(const model::Weight& weight) { return Load(std::span(&weight, 1), spec_.precision); }
  Linear Load(const model::Weight& weight, const std::optional<model::Weight>& bias);
  Linear Load(std::span<const model::Weight> heads, Precision precision);

  // Loads an embedding table, which only Device::Embed() may use.
  Linear LoadTable(const model::Weight& table);

  // Copies each head's transpose, with its values exact.
  Linear LoadTransposed(std::span<const model::Weight> heads);

  // Returns null if the member has none of the layer's experts.
  kernels::Experts* LoadExperts(const model::RoutedMlp& mlp);

  // Loads feed-forwards whose matrices are always active, so that they can be run as experts are.
  kernels::Experts* LoadAsExperts(std::span<const model::Mlp> mlps);

  // Returns all of a small weight's values, dequantized on the host.
  std::vector<float> Decode(const model::Weight& weight) const { return kernels::DecodeMatrix(host_.View(weight)); }
  const float* Upload(std::span<const float> values);

  float* Allocate(int64_t floats);
  // Layers with the same RoPE get the same table.
  const kernels::RopeTable* LoadRope(const kernels::Rope& rope);

  // These allocate what the kind of layer says it keeps for each sequence. Null for a member that has no heads.
  kernels::KvCache* NewKvCache(const model::SublayerKind auto& kind) {
    return NewKvCache(kind.MemoryPerSequence(spec_.kv_type).kv_cache);
  }
  kernels::DeltaState* NewDeltaState(const model::SublayerKind auto& kind) {
    return NewDeltaState(kind.MemoryPerSequence(spec_.kv_type).recurrent_state);
  }

  // The storage of all the caches and of all the states so far, in the order of their layers.
  const std::vector<kernels::Rows>& pages() const { return pages_; }
  const std::vector<kernels::Rows>& states() const { return states_; }

 private:
  class ExpertsForGpu;

  kernels::KvCache* NewKvCache(const kernels::CacheShape& shape);
  kernels::DeltaState* NewDeltaState(const kernels::DeltaShape& shape);
  bool IsInRam(const model::RoutedMlp& mlp) const;
  kernels::Matrix Observed(kernels::Matrix matrix, const model::Weight& origin) const;
  bool for_gpu() const { return spec_.device == DeviceKind::kCuda; }
  Status ReportRead(const model::Weight& weight);
  void ReleaseFromHost(const model::Weight& weight);

  template <class T>
  T* Keep(StatusOr<std::unique_ptr<T>> made) {
    status_.Update(made.status());
    return made.ok() ? static_cast<T*>(kept_.emplace_back(*std::move(made)).get()) : nullptr;
  }

  kernels::Device& device_;
  Group& group_;
  HostWeights& host_;
  Calibration* calibration_;
  StageSpec spec_;
  Progress progress_;
  Status status_;
  bool reads_table_ = false;  // the device reads the embedding from host memory
  std::vector<std::vector<std::byte>> copies_;
  std::vector<std::shared_ptr<void>> kept_;
  std::vector<std::pair<kernels::Rope, const kernels::RopeTable*>> ropes_;
  std::vector<kernels::Rows> pages_, states_;
};

}  // namespace caravan::worker
