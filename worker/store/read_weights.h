// Weights that are read into the worker's own memory, so that serving never goes back to their storage.
#pragma once

#include <map>
#include <span>
#include <utility>

#include "base/progress.h"
#include "kernels/cpu/memory.h"
#include "model/checkpoint.h"

namespace caravan::worker {

class ReadWeights {
 public:
  // Call it once. It leaves no second copy in the page cache.
  Status Read(const model::Checkpoint& checkpoint, std::span<const model::Weight* const> weights,
              const ProgressCallback& progress);

  // Returns whether the bytes of `weight` were read.
  bool Has(const model::Weight& weight) const;
  kernels::Matrix View(const model::Weight& weight) const;

  std::span<const std::byte> memory() const { return {memory_.As<std::byte>(), bytes_}; }

 private:
  // Returns null unless all of `extent` was read.
  const std::byte* Find(const model::Extent& extent) const;

  kernels::cpu::Memory memory_;
  size_t bytes_ = 0;
  std::map<std::pair<int, int64_t>, std::span<std::byte>> runs_;  // keyed by file and end offset
};

}  // namespace caravan::worker
