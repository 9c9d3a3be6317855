// The expert cache: a stage's routed experts, read from disk on demand into a bounded memory that its layers share.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/files/uncached_file.h"
#include "base/inference/types.h"
#include "kernels/cpu/memory.h"
#include "kernels/expert_source.h"
#include "model/checkpoint.h"
#include "worker/store/read_queue.h"
#include "worker/store/slot_table.h"

namespace caravan::worker {

// Only one thread may use the store and its sources. A step asks for each expert once, for all of its tokens together,
// so there are never two reads of one expert in flight.
class ExpertStore {
 public:
  // Opens the files but reads no expert. Fails if the budget cannot hold one expert of each size. `model` is the
  // checkpoint's model or a share of it, and both must outlive the store.
  static StatusOr<std::unique_ptr<ExpertStore>> Open(const model::Checkpoint& checkpoint, const model::Model& model,
                                                     LayerRange layers, int64_t budget_bytes);

  // Returns the source for one layer. `experts` must be that layer's, in `model`. The source must not outlive the
  // store, and stays usable after a failed read.
  std::unique_ptr<kernels::ExpertSource> SourceOf(std::span<const model::Mlp> experts);

  const ExpertCacheUse& use() const { return use_; }

 private:
  class Source;

  struct Pool {
    SlotTable table;
    int64_t slot_bytes;
    std::byte* slots;
    int numbered = 0;  // how many experts have been given a number in `table`
  };

  // One layer's experts. In its pool's table they are numbered from `first`.
  struct LayerExperts {
    std::span<const model::Mlp> experts;
    Pool* pool;
    int first;
  };

  ExpertStore() = default;

  Status OpenFiles(const model::Checkpoint& checkpoint, std::span<const model::Mlp> experts);

  // Begin leases the slots of the hits and starts to read the misses. Finish passes all of them to the visitor as they
  // become ready.
  void Begin(const LayerExperts& layer, std::span<const int> wanted);
  void ReadAhead();
  Status Finish(const kernels::ExpertSource::Visitor& visit);

  // Returns a leased expert's matrices in its slot, and sets `ranges_` to the reads that would fill the slot.
  kernels::Expert Locate(const LayerExperts& layer, int index);
  void StartReading(const LayerExperts& layer, int index);

  std::vector<UncachedFile> files_;  // by Extent::file; closed where not needed
  kernels::cpu::Memory memory_;
  std::deque<Pool> pools_;
  std::vector<LayerExperts> layers_;
  int64_t visits_ = 0;
  ExpertCacheUse use_;

  struct Visit {
    const LayerExperts* layer = nullptr;  // null between visits
    std::vector<int> wanted;
    std::vector<int> hits, misses;  // the hits not yet visited, and the misses not yet being read
    int reading = 0;
    double weight = 0, time = 0;  // the arguments for SlotTable::Lease
  };
  Visit visit_;
  std::vector<kernels::Expert> group_;
  std::vector<ReadQueue::Range> ranges_;
  ReadQueue reads_;
};

}  // namespace caravan::worker
