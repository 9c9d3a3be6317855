// A stage's weights in host memory: mapped, read, copied, or read on demand.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/inference/stage_spec.h"
#include "base/system/paging.h"
#include "kernels/expert_source.h"
#include "model/memory/mapped_weights.h"
#include "worker/store/copied_weights.h"
#include "worker/store/read_weights.h"

namespace caravan::worker {

class ExpertStore;

// Returns a source of experts that are always in memory, at the addresses that `view` gives.
std::unique_ptr<kernels::ExpertSource> ResidentExperts(
    std::span<const model::Mlp> experts, const std::function<kernels::Matrix(const model::Weight&)>& view);

// A weight is identified by its address within model(). Views and sources must not outlive this object, and the
// checkpoint must outlive it.
class HostWeights {
 public:
  // Checks that every file is present, and loads the weights that are used from host memory. Locks them in memory if
  // the system permits it.
  static StatusOr<std::unique_ptr<HostWeights>> Load(const model::Checkpoint& checkpoint, const StageSpec& spec,
                                                     const ProgressCallback& progress);
  ~HostWeights();

  // The worker's share of the checkpoint's model.
  const model::Model& model() const { return *model_; }

  kernels::Matrix View(const model::Weight& weight) const;
  std::unique_ptr<kernels::ExpertSource> SourceOf(std::span<const model::Mlp> experts);

  // These are for weights that go to a GPU, which Load neither reads nor locks. Prefetch starts reading a weight.
  // Release frees its host memory once the GPU has it, after which its View must not be read.
  void Prefetch(const model::Weight& weight) const;
  void Release(const model::Weight& weight) const;

  ExpertCacheUse expert_cache_use() const;

 private:
  HostWeights(std::unique_ptr<const model::Model> share, const model::Model& model, model::MappedWeights mapped);

  std::unique_ptr<const model::Model> share_;  // null outside a group, where the checkpoint's model is used as it is
  const model::Model* model_;
  model::MappedWeights mapped_;
  ReadWeights read_;
  CopiedWeights copied_;
  std::unique_ptr<ExpertStore> store_;  // null if the experts are in memory
  MemoryLock lock_;
};

}  // namespace caravan::worker
