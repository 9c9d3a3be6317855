// Statistics of the inputs of each tensor's matrices, from which an importance matrix is made.
#pragma once

#include <string_view>
#include <vector>

#include "model/quantize/source.h"

namespace caravan::model::quantizer {

// Both vectors are empty for a tensor that has no statistics.
struct InputSums {
  std::vector<float> squares;  // for each matrix, the sum of squares of each column's inputs
  std::vector<float> counts;   // for each matrix, the number of inputs

  int Unreached() const;  // counts the matrices that had no input
};

// Returns the mean square of the inputs of each column of each matrix, or nothing if there were no inputs at all. A
// matrix with few inputs, such as a rarely used expert, is smoothed towards the mean over all the tensor's matrices. A
// small floor keeps any column from being ignored.
std::vector<float> MeanSquares(const InputSums& sums);

// Merges the input statistics (model/activation_stats.h) that the workers send.
class MergedStats {
 public:
  // With `pool_experts`, all the experts of a tensor count as one matrix. `source` must outlive this.
  MergedStats(const Source& source, bool pool_experts);

  // Adds an encoded ActivationStats. Members of a group that saw the same inputs may each report them.
  Status Add(std::string_view piece);

  const InputSums& Of(int tensor) const { return sums_[stats_tensor_[tensor]]; }

 private:
  const Source& source_;
  bool pool_experts_;
  std::vector<InputSums> sums_;
  std::vector<int>
      stats_tensor_;  // for each tensor, the one whose statistics it uses: the experts' up uses their gate's
};

}  // namespace caravan::model::quantizer
