// A stage's weights as its process has them: mapped, converted, or read on demand.
#pragma once

#include <memory>
#include <span>

#include "base/stage_spec.h"
#include "kernels/expert_source.h"
#include "model/mapped_weights.h"
#include "worker/store/converted_weights.h"

namespace caravan {

class ExpertStore;

// Weights are named by reference into the checkpoint's model, which must outlive this. What it hands out must not.
class HostWeights {
 public:
  // Checks that every file is there, and then brings into memory all but the experts that are read on demand.
  static StatusOr<std::unique_ptr<HostWeights>> Load(const Checkpoint& checkpoint, const StageSpec& spec,
                                                     const ProgressCallback& progress);
  ~HostWeights();

  Matrix View(const Weight& weight) const;
  std::unique_ptr<ExpertSource> SourceOf(std::span<const Mlp> experts);

  ExpertCacheUse expert_cache_use() const;

 private:
  explicit HostWeights(MappedWeights mapped);

  MappedWeights mapped_;
  ConvertedWeights converted_;
  std::unique_ptr<ExpertStore> store_;  // null if the experts are mapped
};

}  // namespace caravan
