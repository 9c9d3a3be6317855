#include "worker/store/host_weights.h"

#include <set>
#include <vector>

#include "kernels/quantize/quantize.h"
#include "model/memory/dense_type.h"
#include "model/memory/scratch.h"
#include "model/share.h"
#include "model/weights.h"
#include "worker/store/expert_store.h"

namespace caravan::worker {
namespace {

class ExpertList : public kernels::ExpertSource {
 public:
  explicit ExpertList(std::vector<kernels::Expert> all) : all_(std::move(all)) {}

  int count() const override { return static_cast<int>(all_.size()); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    chosen_.clear();
    for (const int index : wanted) chosen_.push_back(all_[index]);
    visit(chosen_);
    return OkStatus();
  }

 private:
  std::vector<kernels::Expert> all_, chosen_;
};

// Returns the weights that a GPU stage uses from host memory: the embedding table, and the experts that do not fit on
// the GPU. The others are read only once, to be uploaded.
std::set<const model::Weight*> LeftOnHost(const model::Model& model, const StageSpec& spec) {
  std::set<const model::Weight*> left;
  if (spec.layers.begin == 0 && !model::HasLoops(model, spec)) {
    left.insert(&model.embedding);
    if (model::HasTiedHead(model)) left.insert(&model.head);
  }
  const LayerRange hybrid = model::HybridLayers(model, spec);
  for (int layer = hybrid.begin; layer < hybrid.end; ++layer) {
    for (const model::Mlp& expert : model.layers[layer].RoutedExperts())
      left.insert({&expert.gate, &expert.up, &expert.down});
  }
  return left;
}

}  // namespace

std::unique_ptr<kernels::ExpertSource> ResidentExperts(
    std::span<const model::Mlp> experts, const std::function<kernels::Matrix(const model::Weight&)>& view) {
  std::vector<kernels::Expert> all;
  for (const model::Mlp& expert : experts) {
    all.push_back({static_cast<int>(all.size()), view(expert.gate), view(expert.up), view(expert.down)});
  }
  return std::make_unique<ExpertList>(std::move(all));
}

HostWeights::HostWeights(std::unique_ptr<const model::Model> share, const model::Model& model,
                         model::MappedWeights mapped)
    : share_(std::move(share)), model_(&model), mapped_(std::move(mapped)) {}

HostWeights::~HostWeights() = default;

StatusOr<std::unique_ptr<HostWeights>> HostWeights::Load(const model::Checkpoint& checkpoint, const StageSpec& spec,
                                                         const ProgressCallback& progress) {
  const kernels::Format* dense_type = nullptr;
  if (!spec.dense_type.empty()) {
    ASSIGN_OR_RETURN(dense_type, kernels::FindQuantizedFormat(spec.dense_type));
  }
  std::unique_ptr<const model::Model> share;
  if (spec.share.size() > 1)
    share = std::make_unique<model::Model>(model::ShareOf(checkpoint.model(), spec.share, spec.dense_type));
  const model::Model& model = share ? *share : checkpoint.model();
  ASSIGN_OR_RETURN(model::MappedWeights mapped,
                   model::MappedWeights::Map(checkpoint, model::StageWeights(model, spec.layers)));
  std::unique_ptr<HostWeights> host(new HostWeights(std::move(share), model, std::move(mapped)));
  if (spec.expert_cache_bytes != 0) {
    ASSIGN_OR_RETURN(host->store_, ExpertStore::Open(checkpoint, model, spec.layers, spec.expert_cache_bytes));
  }

  std::set<const model::Weight*> converted;
  if (dense_type != nullptr) {
    for (const model::Weight* weight : model::WeightsToConvert(model, spec.layers, *dense_type))
      converted.insert(weight);
  }
  const bool on_gpu = spec.device == DeviceKind::kCuda;
  const std::set<const model::Weight*> left_on_host =
      on_gpu ? LeftOnHost(model, spec) : std::set<const model::Weight*>();
  std::vector<CopiedWeights::Item> copies;
  std::vector<const model::Weight*> resident;
  int64_t resident_bytes = 0;
  model::ForEachWeight(model, spec.layers, [&](const model::Weight& weight, const model::WeightUse& use) {
    if (converted.contains(&weight)) {
      copies.push_back({&weight, dense_type});
    } else if (weight.stored_cols != 0) {
      copies.push_back({&weight, weight.format});
    } else if ((use.role != model::WeightRole::kExpert || !host->store_) &&
               (!on_gpu || left_on_host.contains(&weight))) {
      resident.push_back(&weight);
      resident_bytes += model::StoredBytes(weight);
    }
  });

  // Copying comes first, since releasing a weight can unmap its neighbours.
  int64_t copied_bytes = 0;
  const auto copying = [&](int64_t done, int64_t total) {
    copied_bytes = total;
    return !progress || progress(done, total + resident_bytes);
  };
  const auto reading = [&](int64_t done, int64_t total) {
    return !progress || progress(copied_bytes + done, copied_bytes + total);
  };
  RETURN_IF_ERROR(host->copied_.Copy(checkpoint, host->mapped_, copies, spec.threads, copying));
  std::vector<std::span<const std::byte>> regions;
  if (spec.read_weights) {
    RETURN_IF_ERROR(host->read_.Read(checkpoint, resident, reading));
    regions = {host->read_.memory()};
  } else {
    RETURN_IF_ERROR(host->mapped_.MakeResident(resident, reading, spec.numa_node));
    regions = host->mapped_.RegionsOf(resident);
  }
  if (!on_gpu) regions.push_back(host->copied_.memory());
  host->lock_.Lock(std::move(regions), resident_bytes + (on_gpu ? 0 : copied_bytes));
  return host;
}

kernels::Matrix HostWeights::View(const model::Weight& weight) const {
  if (const kernels::Matrix* copied = copied_.Find(weight)) return *copied;
  return read_.Has(weight) ? read_.View(weight) : mapped_.View(weight);
}

std::unique_ptr<kernels::ExpertSource> HostWeights::SourceOf(std::span<const model::Mlp> experts) {
  if (store_) return store_->SourceOf(experts);
  return ResidentExperts(experts, [this](const model::Weight& weight) { return View(weight); });
}

void HostWeights::Prefetch(const model::Weight& weight) const {
  if (copied_.Find(weight) == nullptr && !read_.Has(weight)) mapped_.Prefetch(weight);
}

void HostWeights::Release(const model::Weight& weight) const {
  if (copied_.Find(weight) != nullptr) return copied_.Release(weight);
  mapped_.Release(std::array{&weight});
}

ExpertCacheUse HostWeights::expert_cache_use() const { return store_ ? store_->use() : ExpertCacheUse{}; }

}  // namespace caravan::worker
