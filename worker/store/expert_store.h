// A stage's routed experts, read from disk on demand into a bounded cache that its layers share.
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

namespace caravan {

// One thread uses it and its sources. A step asks for each expert once, for all of its tokens together, so no expert is
// ever being read twice.
class ExpertStore {
 public:
  // Reads nothing. Refuses a budget that cannot hold one expert of each size. `model` is the checkpoint's, or a share
  // of it, and both must outlive the store.
  static StatusOr<std::unique_ptr<ExpertStore>> Open(const Checkpoint& checkpoint, const Model& model,
                                                     LayerRange layers, int64_t budget_bytes);

  // `experts` are those of one of the layers, in that model. The source must not outlive the store. It
  // stays usable after a read has failed.
  std::unique_ptr<ExpertSource> SourceOf(std::span<const Mlp> experts);

  const ExpertCacheUse& use() const { return use_; }

 private:
  class Source;

  struct Pool {
    SlotTable table;
    int64_t slot_bytes;
    std::byte* slots;
    int numbered = 0;  // experts that belong to a shelf so far
  };

  // One layer's experts, which its pool numbers from `first`.
  struct Shelf {
    std::span<const Mlp> experts;
    Pool* pool;
    int first;
  };

  ExpertStore() = default;

  Status OpenFiles(const Checkpoint& checkpoint, std::span<const Mlp> experts);

  // A visit begins by leasing the hits and starting to read the misses, and finishes by handing them all over.
  void Begin(const Shelf& shelf, std::span<const int> wanted);
  void ReadAhead();
  Status Finish(const ExpertSource::Visitor& visit);

  // Where a leased expert lies in its slot. Sets `ranges_` to the reads that put it there.
  Expert Locate(const Shelf& shelf, int index);
  void StartReading(const Shelf& shelf, int index);

  std::vector<UncachedFile> files_;  // by Extent::file; closed where not needed
  cpu::Memory memory_;
  std::deque<Pool> pools_;
  std::vector<Shelf> shelves_;
  int64_t visits_ = 0;
  ExpertCacheUse use_;

  struct Visit {
    const Shelf* shelf = nullptr;  // null between visits
    std::vector<int> wanted;
    std::vector<int> hits, misses;  // not yet dealt with
    int reading = 0;
    double weight = 0, time = 0;  // of each use
  };
  Visit visit_;
  std::vector<Expert> group_;
  std::vector<ReadQueue::Range> ranges_;
  ReadQueue reads_;
};

}  // namespace caravan
