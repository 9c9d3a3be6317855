#include "worker/store/expert_store.h"

#include <algorithm>
#include <ranges>

#include "base/arithmetic.h"
#include "base/size.h"
#include "model/memory/expert_slots.h"
#include "model/weights.h"

namespace caravan::worker {
namespace {

// At most this many misses occupy a slot before they are computed. So a prefill that scans a whole layer evicts no more
// than this many experts with a higher score than its own.
constexpr int kReadAhead = 8;

// While misses remain to be read, the kernels get only this many experts at a time, so that the disk never runs out of
// work.
constexpr int kGroup = kReadAhead / 2;

// A use counts half as much after this many steps.
constexpr double kHalfLifeSteps = 128;

int TakeLast(std::vector<int>& list) {
  const int last = list.back();
  list.pop_back();
  return last;
}

}  // namespace

class ExpertStore::Source : public kernels::ExpertSource {
 public:
  Source(ExpertStore& store, const LayerExperts& layer) : store_(store), layer_(layer) {}

  int count() const override { return static_cast<int>(layer_.experts.size()); }

  bool ReadsOnDemand() const override { return true; }
  void Prefetch(std::span<const int> wanted) override { store_.Begin(layer_, wanted); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    store_.Begin(layer_, wanted);
    return store_.Finish(visit);
  }

 private:
  ExpertStore& store_;
  const LayerExperts& layer_;
};

StatusOr<std::unique_ptr<ExpertStore>> ExpertStore::Open(const model::Checkpoint& checkpoint, const model::Model& model,
                                                         LayerRange layers, int64_t budget_bytes) {
  const model::ExpertSlots slots(model);
  const int64_t bytes = slots.Bytes(layers, budget_bytes);
  if (bytes > budget_bytes) {
    return Invalid("an expert cache of {} is too small for layers {}-{}; they need {} bytes or more",
                   FormatBytes(budget_bytes), layers.begin, layers.end - 1, bytes);
  }
  std::unique_ptr<ExpertStore> store(new ExpertStore);
  RETURN_IF_ERROR(store->memory_.Reserve(bytes));
  for (auto* next = store->memory_.As<std::byte>(); const model::SlotPool& pool : slots.Divide(layers, budget_bytes)) {
    store->pools_.push_back({SlotTable(pool.experts, pool.slots), pool.slot_bytes, next});
    next += pool.slots * pool.slot_bytes;
  }
  store->files_.resize(checkpoint.files().size());
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    const std::span<const model::Mlp> experts = model.layers[layer].RoutedExperts();
    if (experts.empty()) continue;
    RETURN_IF_ERROR(store->OpenFiles(checkpoint, experts));
    Pool& pool = *std::ranges::find(store->pools_, slots.SlotBytes(layer), &Pool::slot_bytes);
    store->layers_.push_back({experts, &pool, pool.numbered});
    pool.numbered += static_cast<int>(experts.size());
  }
  return store;
}

Status ExpertStore::OpenFiles(const model::Checkpoint& checkpoint, std::span<const model::Mlp> experts) {
  for (const model::Mlp& expert : experts) {
    for (const model::Extent& extent : model::ExtentsOf(expert)) {
      if (extent.bytes == 0 || files_[extent.file].is_open()) continue;
      ASSIGN_OR_RETURN(files_[extent.file], UncachedFile::Open(checkpoint.files()[extent.file].path));
    }
  }
  return OkStatus();
}

std::unique_ptr<kernels::ExpertSource> ExpertStore::SourceOf(std::span<const model::Mlp> experts) {
  const auto layer = std::ranges::find(layers_, experts.data(), [](const LayerExperts& s) { return s.experts.data(); });
  CARAVAN_CHECK(layer != layers_.end());
  return std::make_unique<Source>(*this, *layer);
}

void ExpertStore::Begin(const LayerExperts& layer, std::span<const int> wanted) {
  if (visit_.layer == &layer && std::ranges::equal(visit_.wanted, wanted)) return;
  if (visit_.layer != nullptr) {  // Prefetch() announced experts that were never visited
    visit_.misses.clear();
    Finish([](std::span<const kernels::Expert>) {}).IgnoreError();
  }
  visit_.layer = &layer;
  visit_.wanted.assign(wanted.begin(), wanted.end());
  // A step that wants most of a layer's experts says little about any one of them.
  visit_.weight = 1 / static_cast<double>(std::max<size_t>(wanted.size(), 1));
  visit_.time = static_cast<double>(visits_++) / static_cast<double>(layers_.size()) / kHalfLifeSteps;

  // Hits are leased first, so that no miss evicts one.
  SlotTable& table = layer.pool->table;
  for (const int index : wanted | std::views::reverse) {
    (table.Holds(layer.first + index) ? visit_.hits : visit_.misses).push_back(index);
  }
  for (const int index : visit_.hits) table.Lease(layer.first + index, visit_.weight, visit_.time);
  use_.hits += std::ssize(visit_.hits);
  ReadAhead();
}

void ExpertStore::ReadAhead() {
  const LayerExperts& layer = *visit_.layer;
  for (; visit_.reading < kReadAhead && !visit_.misses.empty() && layer.pool->table.HasRoom(); ++visit_.reading) {
    layer.pool->table.Lease(layer.first + visit_.misses.back(), visit_.weight, visit_.time);
    StartReading(layer, TakeLast(visit_.misses));
  }
}

Status ExpertStore::Finish(const kernels::ExpertSource::Visitor& visit) {
  const LayerExperts& layer = *visit_.layer;
  SlotTable& table = layer.pool->table;
  Status status;
  while (visit_.reading > 0 || !visit_.hits.empty() || !visit_.misses.empty()) {
    ReadAhead();
    const size_t max_experts = visit_.misses.empty() ? visit_.wanted.size() : kGroup;
    group_.clear();
    for (const ReadQueue::Outcome& outcome : reads_.Collect(max_experts, /*wait=*/visit_.hits.empty())) {
      --visit_.reading;
      status.Update(outcome.status);
      if (outcome.status.ok()) {
        group_.push_back(Locate(layer, outcome.job));
      } else {
        table.Discard(layer.first + outcome.job);
        visit_.misses.clear();
      }
    }
    while (group_.size() < max_experts && !visit_.hits.empty()) group_.push_back(Locate(layer, TakeLast(visit_.hits)));
    if (status.ok()) visit(group_);
    for (const kernels::Expert& expert : group_) table.Release(layer.first + expert.index);
  }
  visit_.layer = nullptr;
  return status;
}

kernels::Expert ExpertStore::Locate(const LayerExperts& layer, int index) {
  const Pool& pool = *layer.pool;
  std::byte* next = pool.slots + pool.table.SlotOf(layer.first + index) * pool.slot_bytes;
  ranges_.clear();
  const auto place = [&](const model::Extent& extent) -> const std::byte* {
    const int64_t lead = extent.offset % UncachedFile::kAlignment;
    const ReadQueue::Range& range =
        ranges_.emplace_back(ReadQueue::Range{&files_[extent.file], extent.offset - lead, lead + extent.bytes, next});
    next += RoundUp(range.bytes, UncachedFile::kAlignment);
    return range.out + lead;
  };
  const model::Mlp& expert = layer.experts[index];
  return {index, model::MatrixOf(expert.gate, place), model::MatrixOf(expert.up, place),
          model::MatrixOf(expert.down, place)};
}

void ExpertStore::StartReading(const LayerExperts& layer, int index) {
  Locate(layer, index);
  ++use_.misses;
  for (const ReadQueue::Range& range : ranges_) use_.read_bytes += range.bytes;
  reads_.Submit(index, ranges_);
}

}  // namespace caravan::worker
