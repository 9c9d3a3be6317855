#include "worker/store/host_weights.h"

#include <set>
#include <vector>

#include "kernels/quantize/quantize.h"
#include "model/dense_type.h"
#include "model/weights.h"
#include "worker/store/expert_store.h"

namespace caravan {
namespace {

class MappedExperts : public ExpertSource {
 public:
  MappedExperts(const MappedWeights& mapped, std::span<const Mlp> experts) {
    for (const Mlp& expert : experts) {
      all_.push_back(
          {static_cast<int>(all_.size()), mapped.View(expert.gate), mapped.View(expert.up), mapped.View(expert.down)});
    }
  }

  int count() const override { return static_cast<int>(all_.size()); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    chosen_.clear();
    for (const int index : wanted) chosen_.push_back(all_[index]);
    visit(chosen_);
    return OkStatus();
  }

 private:
  std::vector<Expert> all_, chosen_;
};

}  // namespace

HostWeights::HostWeights(MappedWeights mapped) : mapped_(std::move(mapped)) {}

HostWeights::~HostWeights() = default;

StatusOr<std::unique_ptr<HostWeights>> HostWeights::Load(const Checkpoint& checkpoint, const StageSpec& spec,
                                                         const ProgressCallback& progress) {
  const Model& model = checkpoint.model();
  ASSIGN_OR_RETURN(MappedWeights mapped, MappedWeights::Map(checkpoint, StageWeights(model, spec.layers)));
  std::unique_ptr<HostWeights> host(new HostWeights(std::move(mapped)));
  if (spec.expert_cache_bytes != 0) {
    ASSIGN_OR_RETURN(host->store_, ExpertStore::Open(checkpoint, spec.layers, spec.expert_cache_bytes));
  }

  const Format* format = nullptr;
  std::vector<const Weight*> converted;
  if (!spec.dense_type.empty()) {
    ASSIGN_OR_RETURN(format, FindQuantizedFormat(spec.dense_type));
    converted = WeightsToConvert(model, spec.layers, *format);
  }
  const std::set<const Weight*> replaced(converted.begin(), converted.end());
  std::vector<const Weight*> resident;
  int64_t resident_bytes = 0;
  ForEachWeight(model, spec.layers, [&](const Weight& weight, WeightRole role) {
    if (replaced.contains(&weight) || (role == WeightRole::kExpert && host->store_)) return;
    resident.push_back(&weight);
    resident_bytes += StoredBytes(weight);
  });

  // Conversion comes first, since releasing a weight can unmap its neighbours.
  int64_t converted_bytes = 0;
  if (format != nullptr) {
    RETURN_IF_ERROR(host->converted_.Convert(checkpoint, host->mapped_, converted, *format, spec.threads,
                                             [&](int64_t done, int64_t total) {
                                               converted_bytes = total;
                                               return !progress || progress(done, total + resident_bytes);
                                             }));
  }
  RETURN_IF_ERROR(host->mapped_.MakeResident(resident, [&](int64_t done, int64_t total) {
    return !progress || progress(converted_bytes + done, converted_bytes + total);
  }));
  return host;
}

Matrix HostWeights::View(const Weight& weight) const {
  const Matrix* converted = converted_.Find(weight);
  return converted == nullptr ? mapped_.View(weight) : *converted;
}

std::unique_ptr<ExpertSource> HostWeights::SourceOf(std::span<const Mlp> experts) {
  return store_ ? store_->SourceOf(experts) : std::make_unique<MappedExperts>(mapped_, experts);
}

ExpertCacheUse HostWeights::expert_cache_use() const { return store_ ? store_->use() : ExpertCacheUse{}; }

}  // namespace caravan
