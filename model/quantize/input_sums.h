// What a tensor's matrices were multiplied by.
#pragma once

#include <string_view>
#include <vector>

#include "model/quantize/source.h"

namespace caravan::model::quantizer {

// Empty for a tensor of which nothing is known.
struct InputSums {
  std::vector<float> squares;  // for each matrix, the sum of squares of each column's inputs
  std::vector<float> counts;   // of each matrix's inputs

  int Unreached() const;  // the matrices that had none
};

// The mean square of the inputs of each column of each matrix. Where those were few, as for a rare expert, it leans on
// the mean over all the tensor's matrices, and no column is left to count for nothing. Empty if there were none at all.
std::vector<float> MeanSquares(const InputSums& sums);

// Puts together the tallies of workers.
class Tallies {
 public:
  // With `pool_experts`, all the experts of a tensor count as one matrix. `source` must outlive this.
  Tallies(const Source& source, bool pool_experts);

  // Takes an encoded Tally. Members of a group that saw the same inputs may each tell of them.
  Status Add(std::string_view piece);

  const InputSums& Of(int tensor) const { return sums_[shown_by_[tensor]]; }

 private:
  const Source& source_;
  bool pool_experts_;
  std::vector<InputSums> sums_;
  std::vector<int> shown_by_;  // the tensor whose tallies stand for each one's
};

}  // namespace caravan::model::quantizer
