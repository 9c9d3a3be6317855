// The weights that are not used where they are mapped: slices of columns, and those that `dense_type` converts.
#pragma once

#include <map>
#include <span>

#include "kernels/cpu/memory.h"
#include "model/memory/mapped_weights.h"

namespace caravan {

class CopiedWeights {
 public:
  struct Order {
    const Weight* weight;
    const Format* format;  // of the copy
  };

  // Called once. Releases the originals piece by piece, so that little more than the result is ever in memory. Progress
  // counts the bytes of the result, which does not depend on `threads`.
  Status Copy(const Checkpoint& checkpoint, const MappedWeights& mapped, std::span<const Order> orders, int threads,
              const ProgressCallback& progress);

  // Null unless it is one of those that were copied.
  const Matrix* Find(const Weight& weight) const;

  // Gives back the memory of one of those, except for the pages that it shares with its neighbours.
  void Release(const Weight& weight) const;

  std::span<const std::byte> memory() const { return {memory_.As<std::byte>(), bytes_}; }

 private:
  struct Copied {
    Matrix matrix;
    std::span<std::byte> memory;
  };

  cpu::Memory memory_;
  size_t bytes_ = 0;
  std::map<const Weight*, Copied> copies_;
};

}  // namespace caravan
