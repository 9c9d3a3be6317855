// Statistics of one matrix's inputs, which a worker collects for an importance matrix.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "model/model.h"

namespace caravan::model {

struct ActivationStats {
  ActivationStats() = default;
  ActivationStats(const Extent& weight, int first, int columns) : rows(weight), first_column(first), squares(columns) {}

  void Add(std::span<const float> input);

  // The encoding is only for sending from a worker to a coordinator of the same version.
  std::string Encode() const;
  static StatusOr<ActivationStats> Decode(std::string_view bytes);

  Extent rows;  // where the rows that were multiplied lie in the checkpoint
  int first_column = 0;
  int64_t count = 0;           // the number of inputs
  std::vector<float> squares;  // for each column, the sum of its inputs' squares
};

}  // namespace caravan::model
