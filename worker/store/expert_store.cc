#include "worker/store/expert_store.h"

#include <algorithm>
#include <ranges>

#include "base/arithmetic.h"
#include "base/size.h"
#include "model/memory/expert_slots.h"
#include "model/weights.h"

namespace caravan {
namespace {

// The misses that may hold a slot before they are computed. A prompt that scans a layer therefore displaces no more
// than this many of the experts that are worth more than its own.
constexpr int kReadAhead = 8;

// While there is more to read, the kernels get this many at a time, so that the disk never runs out of work.
constexpr int kGroup = kReadAhead / 2;

// The steps after which a use counts half.
constexpr double kHalfLifeSteps = 128;

int TakeLast(std::vector<int>& list) {
  const int last = list.back();
  list.pop_back();
  return last;
}

}  // namespace

class ExpertStore::Source : public ExpertSource {
 public:
  Source(ExpertStore& store, const Shelf& shelf) : store_(store), shelf_(shelf) {}

  int count() const override { return static_cast<int>(shelf_.experts.size()); }

  bool ReadsOnDemand() const override { return true; }
  void Expect(std::span<const int> wanted) override { store_.Begin(shelf_, wanted); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    store_.Begin(shelf_, wanted);
    return store_.Finish(visit);
  }

 private:
  ExpertStore& store_;
  const Shelf& shelf_;
};

StatusOr<std::unique_ptr<ExpertStore>> ExpertStore::Open(const Checkpoint& checkpoint, const Model& model,
                                                         LayerRange layers, int64_t budget_bytes) {
  const ExpertSlots slots(model);
  const int64_t bytes = slots.Bytes(layers, budget_bytes);
  if (bytes > budget_bytes) {
    return Invalid("an expert cache of {} is too small for layers {}-{}; they need {} bytes or more",
                   FormatBytes(budget_bytes), layers.begin, layers.end - 1, bytes);
  }
  std::unique_ptr<ExpertStore> store(new ExpertStore);
  RETURN_IF_ERROR(store->memory_.Reserve(bytes));
  for (auto* next = store->memory_.As<std::byte>(); const SlotPool& pool : slots.Divide(layers, budget_bytes)) {
    store->pools_.push_back({SlotTable(pool.experts, pool.slots), pool.slot_bytes, next});
    next += pool.slots * pool.slot_bytes;
  }
  store->files_.resize(checkpoint.files().size());
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    const auto* routed = std::get_if<RoutedMlp>(&model.layers[layer].feed_forward);
    if (routed == nullptr || routed->experts.empty()) continue;
    RETURN_IF_ERROR(store->OpenFiles(checkpoint, routed->experts));
    Pool& pool = *std::ranges::find(store->pools_, slots.SlotBytes(layer), &Pool::slot_bytes);
    store->shelves_.push_back({routed->experts, &pool, pool.numbered});
    pool.numbered += static_cast<int>(routed->experts.size());
  }
  return store;
}

Status ExpertStore::OpenFiles(const Checkpoint& checkpoint, std::span<const Mlp> experts) {
  for (const Mlp& expert : experts) {
    for (const Extent& extent : ExtentsOf(expert)) {
      if (extent.bytes == 0 || files_[extent.file].is_open()) continue;
      ASSIGN_OR_RETURN(files_[extent.file], UncachedFile::Open(checkpoint.files()[extent.file].path));
    }
  }
  return OkStatus();
}

std::unique_ptr<ExpertSource> ExpertStore::SourceOf(std::span<const Mlp> experts) {
  const auto shelf = std::ranges::find(shelves_, experts.data(), [](const Shelf& s) { return s.experts.data(); });
  CARAVAN_CHECK(shelf != shelves_.end());
  return std::make_unique<Source>(*this, *shelf);
}

void ExpertStore::Begin(const Shelf& shelf, std::span<const int> wanted) {
  if (visit_.shelf == &shelf && std::ranges::equal(visit_.wanted, wanted)) return;
  if (visit_.shelf != nullptr) {  // it was expected, and never came
    visit_.misses.clear();
    Finish([](std::span<const Expert>) {}).IgnoreError();
  }
  visit_.shelf = &shelf;
  visit_.wanted.assign(wanted.begin(), wanted.end());
  // A step that wants most of a layer's experts says little about any one of them.
  visit_.weight = 1 / static_cast<double>(std::max<size_t>(wanted.size(), 1));
  visit_.time = static_cast<double>(visits_++) / static_cast<double>(shelves_.size()) / kHalfLifeSteps;

  // Hits are leased first, so that no miss evicts one.
  SlotTable& table = shelf.pool->table;
  for (const int index : wanted | std::views::reverse) {
    (table.Holds(shelf.first + index) ? visit_.hits : visit_.misses).push_back(index);
  }
  for (const int index : visit_.hits) table.Lease(shelf.first + index, visit_.weight, visit_.time);
  use_.hits += std::ssize(visit_.hits);
  ReadAhead();
}

void ExpertStore::ReadAhead() {
  const Shelf& shelf = *visit_.shelf;
  for (; visit_.reading < kReadAhead && !visit_.misses.empty() && shelf.pool->table.HasRoom(); ++visit_.reading) {
    shelf.pool->table.Lease(shelf.first + visit_.misses.back(), visit_.weight, visit_.time);
    StartReading(shelf, TakeLast(visit_.misses));
  }
}

Status ExpertStore::Finish(const ExpertSource::Visitor& visit) {
  const Shelf& shelf = *visit_.shelf;
  SlotTable& table = shelf.pool->table;
  Status status;
  while (visit_.reading > 0 || !visit_.hits.empty() || !visit_.misses.empty()) {
    ReadAhead();
    const size_t most = visit_.misses.empty() ? visit_.wanted.size() : kGroup;
    group_.clear();
    for (const ReadQueue::Outcome& outcome : reads_.Collect(most, /*wait=*/visit_.hits.empty())) {
      --visit_.reading;
      status.Update(outcome.status);
      if (outcome.status.ok()) {
        group_.push_back(Locate(shelf, outcome.job));
      } else {
        table.Discard(shelf.first + outcome.job);
        visit_.misses.clear();
      }
    }
    while (group_.size() < most && !visit_.hits.empty()) group_.push_back(Locate(shelf, TakeLast(visit_.hits)));
    if (status.ok()) visit(group_);
    for (const Expert& expert : group_) table.Release(shelf.first + expert.index);
  }
  visit_.shelf = nullptr;
  return status;
}

Expert ExpertStore::Locate(const Shelf& shelf, int index) {
  const Pool& pool = *shelf.pool;
  std::byte* next = pool.slots + pool.table.SlotOf(shelf.first + index) * pool.slot_bytes;
  ranges_.clear();
  const auto place = [&](const Extent& extent) -> const std::byte* {
    const int64_t lead = extent.offset % UncachedFile::kAlignment;
    const ReadQueue::Range& range =
        ranges_.emplace_back(ReadQueue::Range{&files_[extent.file], extent.offset - lead, lead + extent.bytes, next});
    next += RoundUp(range.bytes, UncachedFile::kAlignment);
    return range.out + lead;
  };
  const Mlp& expert = shelf.experts[index];
  return {index, MatrixOf(expert.gate, place), MatrixOf(expert.up, place), MatrixOf(expert.down, place)};
}

void ExpertStore::StartReading(const Shelf& shelf, int index) {
  Locate(shelf, index);
  ++use_.misses;
  for (const ReadQueue::Range& range : ranges_) use_.read_bytes += range.bytes;
  reads_.Submit(index, ranges_);
}

}  // namespace caravan
