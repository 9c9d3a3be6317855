// A worker's memory-mapped weights, which are used in place in the checkpoint's files.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/files/mapped_file.h"
#include "base/progress.h"
#include "base/status.h"
#include "kernels/format.h"
#include "model/checkpoint.h"

namespace caravan::model {

// Returns the byte ranges of `weights` in each of a checkpoint's `files`. A slice of columns needs its whole rows.
std::vector<RangeSet> RangesOf(std::span<const Weight* const> weights, size_t files);

// Fails if a file with one of `ranges` is missing, if those ranges have not been downloaded, or if the file's size has
// changed since its header was read.
Status CheckPresent(const Checkpoint& checkpoint, std::span<const RangeSet> ranges);

// Thread-safe. Does not refer to the Checkpoint after Map. Moving it leaves every Matrix valid.
class MappedWeights {
 public:
  // Maps the files that hold `weights`, and reads nothing. Fails as CheckPresent does.
  static StatusOr<MappedWeights> Map(const Checkpoint& checkpoint, std::span<const Weight* const> weights);

  // `weight` must be in a mapped file, and must not be a slice of columns. The Matrix lasts as long as this object.
  kernels::Matrix View(const Weight& weight) const;

  // Reads `weights` into memory and into this process's page tables, so that using them does not fault. Pages that were
  // in the page cache already are moved to `numa_node`, where the system allows it.
  Status MakeResident(std::span<const Weight* const> weights, const ProgressCallback& progress = {},
                      std::optional<int> numa_node = {}) const;

  // Starts reading a weight, and does not wait.
  void Prefetch(const Weight& weight) const;

  // Returns the regions to lock so that `weights` stay in memory. They are whole huge pages, and few enough for the
  // kernel's limit on mappings.
  std::vector<std::span<const std::byte>> RegionsOf(std::span<const Weight* const> weights) const;

  // Frees the memory of weights that were copied elsewhere, except for the pages that they share with their neighbours.
  // They stay valid: using them again reads them from the file.
  void Release(const Extent& extent) const;
  void Release(std::span<const Weight* const> weights) const;

 private:
  MappedWeights() = default;

  std::vector<MappedFile> files_;  // by Extent::file; empty where not needed
  bool partial_ = false;           // whether more of a file may yet be downloaded
};

}  // namespace caravan::model
