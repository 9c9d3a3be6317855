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

namespace caravan {

class ExpertStore;

// Returns a source of experts that are always in memory, at the addresses that `view` gives.
std::unique_ptr<ExpertSource> ResidentExperts(std::span<const Mlp> experts,
                                              const std::function<Matrix(const Weight&)>& view);

// A weight is identified by its address within model(). Views and sources must not outlive this object, and the
// checkpoint must outlive it.
class HostWeights {
 public:
  // Checks that every file is present, and loads the weights that are used from host memory. Locks them in memory if
  // the system permits it.
  static StatusOr<std::unique_ptr<HostWeights>> Load(const Checkpoint& checkpoint, const StageSpec& spec,
                                                     const ProgressCallback& progress);
  ~HostWeights();

  // The worker's share of the checkpoint's model.
  const Model& model() const { return *model_; }

  Matrix View(const Weight& weight) const;
  std::unique_ptr<ExpertSource> SourceOf(std::span<const Mlp> experts);

  // These are for weights that go to a GPU, which Load neither reads nor locks. Prefetch starts reading a weight.
  // Release frees its host memory once the GPU has it, after which its View must not be read.
  void Prefetch(const Weight& weight) const;
  void Release(const Weight& weight) const;

  ExpertCacheUse expert_cache_use() const;

 private:
  HostWeights(std::unique_ptr<const Model> share, const Model& model, MappedWeights mapped);

  std::unique_ptr<const Model> share_;  // null outside a group, where the checkpoint's model is used as it is
  const Model* model_;
  MappedWeights mapped_;
  ReadWeights read_;
  CopiedWeights copied_;
  std::unique_ptr<ExpertStore> store_;  // null if the experts are in memory
  MemoryLock lock_;
};

}  // namespace caravan
