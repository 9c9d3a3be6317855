// Divides a byte budget among tensors so as to minimize their quantization error. It does no I/O.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/format.h"

namespace caravan::model::quantizer {

// The candidate formats for one tensor.
struct Candidates {
  struct Item {
    const kernels::Format* format = nullptr;
    int64_t bytes = 0;
    double error = 0;  // the squared error, relative to the squared length of the tensor's output
  };

  std::vector<Item> items;  // in ascending order of size; never empty
  double sensitivity = 1;   // the divergence of the model's output per unit of `error`
};

// Returns the index of one item for each tensor, such that the total size is at most `budget_bytes` and the sum of
// sensitivity times error is small. If nothing fits, returns the smallest items.
std::vector<int> Allocate(std::span<const Candidates> candidates, int64_t budget_bytes);

}  // namespace caravan::model::quantizer
