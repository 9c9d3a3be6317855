// Puts a stage's weights and caches on its device, and owns them there.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "model/model.h"
#include "worker/store/host_weights.h"

namespace caravan {

// A matrix on the device, or one for each head.
struct Linear {
  const Weights* weights = nullptr;
  int outputs = 0;

  const Weights& operator*() const { return *weights; }
};

// After a failure, calls return nulls and status() tells the first cause, so layers can be built without checks.
class Loader {
 public:
  Loader(Device& device, HostWeights& host, const StageSpec& spec) : device_(device), host_(host), spec_(spec) {}

  Device& device() const { return device_; }
  const StageSpec& spec() const { return spec_; }
  const Status& status() const { return status_; }

  Linear Load(const Weight& weight) { return Load(std::span(&weight, 1), spec_.precision); }
  Linear Load(std::span<const Weight> heads, Precision precision);

  // For Device::Embed() alone.
  Linear LoadTable(const Weight& table) { return {Keep(device_.PlaceTable(host_.View(table))), table.rows}; }

  // Copies each head's transpose, with its values exact.
  Linear LoadTransposed(std::span<const Weight> heads);

  Experts* LoadExperts(std::span<const Mlp> experts);

  // All of a small weight's values, on the host.
  std::vector<float> Decode(const Weight& weight) const { return DecodeMatrix(host_.View(weight)); }
  const float* Upload(std::span<const float> values);

  float* Allocate(int64_t floats);
  Cache* NewCache(const CacheShape& shape) { return Keep(device_.NewCache(shape, spec_.pages)); }
  DeltaState* NewDeltaState(const DeltaShape& shape) { return Keep(device_.NewDeltaState(shape, spec_.slots)); }

 private:
  template <class T>
  T* Keep(StatusOr<std::unique_ptr<T>> made) {
    status_.Update(made.status());
    return made.ok() ? static_cast<T*>(kept_.emplace_back(*std::move(made)).get()) : nullptr;
  }

  Device& device_;
  HostWeights& host_;
  StageSpec spec_;
  Status status_;
  std::vector<std::vector<std::byte>> copies_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace caravan
