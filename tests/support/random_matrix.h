// Random weights in any format. Link caravan_random_matrix.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/format.h"

namespace caravan::test {

// Random bytes, drawn again wherever a block would be far from 1 in size. Its values end where its memory does, so a
// sanitizer sees any read past them.
class RandomMatrix {
 public:
  RandomMatrix(const kernels::Format& format, int rows, int cols, uint64_t seed);
  RandomMatrix(RandomMatrix&&) = default;

  const kernels::Matrix& matrix() const { return matrix_; }
  std::vector<float> Row(int row) const;

 private:
  std::vector<std::byte> values_, scales_;
  kernels::Matrix matrix_;
};

}  // namespace caravan::test
