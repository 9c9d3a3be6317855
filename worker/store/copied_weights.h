// The weights that cannot be used in place from the mapped file: column slices, and matrices that `dense_type`
// converts.
#pragma once

#include <map>
#include <span>

#include "kernels/cpu/memory.h"
#include "model/memory/mapped_weights.h"

namespace caravan::worker {

class CopiedWeights {
 public:
  struct Item {
    const model::Weight* weight;
    const kernels::Format* format;  // the format of the copy
  };

  // Call it once. It releases the originals piece by piece, so peak memory is little more than the result. Progress
  // counts the bytes of the result. The result does not depend on `threads`.
  Status Copy(const model::Checkpoint& checkpoint, const model::MappedWeights& mapped, std::span<const Item> items,
              int threads, const ProgressCallback& progress);

  // Returns null unless `weight` was copied.
  const kernels::Matrix* Find(const model::Weight& weight) const;

  // Frees the memory of a copied weight, except for the pages that it shares with its neighbours.
  void Release(const model::Weight& weight) const;

  std::span<const std::byte> memory() const { return {memory_.As<std::byte>(), bytes_}; }

 private:
  struct Copied {
    kernels::Matrix matrix;
    std::span<std::byte> memory;
  };

  kernels::cpu::Memory memory_;
  size_t bytes_ = 0;
  std::map<const model::Weight*, Copied> copies_;
};

}  // namespace caravan::worker
