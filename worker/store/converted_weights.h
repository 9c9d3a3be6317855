// Weights in a smaller format than their file's, made while loading.
#pragma once

#include <map>
#include <span>

#include "kernels/cpu/memory.h"
#include "model/mapped_weights.h"

namespace caravan {

class ConvertedWeights {
 public:
  // Called once. Releases the originals piece by piece, so that little more than the result is ever in memory. Progress
  // counts the bytes of the result, which does not depend on `threads`.
  Status Convert(const Checkpoint& checkpoint, const MappedWeights& mapped, std::span<const Weight* const> weights,
                 const Format& format, int threads, const ProgressCallback& progress);

  // Null unless it is one of those that were converted.
  const Matrix* Find(const Weight& weight) const;

 private:
  cpu::Memory memory_;
  std::map<const Weight*, Matrix> matrices_;
};

}  // namespace caravan
