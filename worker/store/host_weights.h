// A stage's weights as its process has them: mapped, read, copied, or read on demand.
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

// Experts that stay where `view` says that their matrices are.
std::unique_ptr<ExpertSource> ResidentExperts(std::span<const Mlp> experts,
                                              const std::function<Matrix(const Weight&)>& view);

// Weights are named by reference into model(). What it hands out must not outlive it, and the checkpoint must.
class HostWeights {
 public:
  // Checks that every file is there, and then brings into memory what is computed with from there. That is locked
  // where the system permits it.
  static StatusOr<std::unique_ptr<HostWeights>> Load(const Checkpoint& checkpoint, const StageSpec& spec,
                                                     const ProgressCallback& progress);
  ~HostWeights();

  // The worker's share of the checkpoint's model.
  const Model& model() const { return *model_; }

  Matrix View(const Weight& weight) const;
  std::unique_ptr<ExpertSource> SourceOf(std::span<const Mlp> experts);

  // For what goes to a GPU, which Load neither reads nor locks. Prefetch starts reading it. Release gives back its
  // memory once the GPU has it, after which its View must not be read.
  void Prefetch(const Weight& weight) const;
  void Release(const Weight& weight) const;

  ExpertCacheUse expert_cache_use() const;

 private:
  HostWeights(std::unique_ptr<const Model> share, const Model& model, MappedWeights mapped);

  std::unique_ptr<const Model> share_;  // null for a lone worker, which has the checkpoint's own model
  const Model* model_;
  MappedWeights mapped_;
  ReadWeights read_;
  CopiedWeights copied_;
  std::unique_ptr<ExpertStore> store_;  // null if the experts are in memory
  MemoryLock lock_;
};

}  // namespace caravan
