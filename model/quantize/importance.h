// How much each column of a tensor matters.
#pragma once

#include <vector>

#include "model/quantize/imatrix.h"

namespace caravan::model::quantizer {

// Either source may be null. Thread-safe.
struct Importance {
  const Imatrix* imatrix = nullptr;
  const MergedStats* probes = nullptr;  // for the tensors that `imatrix` lacks

  // Returns the result of MeanSquares(): a row for each of the tensor's matrices, or one row for all of them, or
  // nothing.
  StatusOr<std::vector<float>> Of(int tensor) const {
    if (imatrix != nullptr) {
      ASSIGN_OR_RETURN(const InputSums sums, imatrix->Read(tensor));
      if (std::vector<float> means = MeanSquares(sums); !means.empty()) return means;
    }
    return probes == nullptr ? std::vector<float>{} : MeanSquares(probes->Of(tensor));
  }
};

// Returns one matrix's row of the result of Importance::Of().
inline std::span<const float> ColumnsOf(std::span<const float> importance, int matrix, int cols) {
  return std::ssize(importance) <= cols ? importance : importance.subspan(int64_t{matrix} * cols, cols);
}

}  // namespace caravan::model::quantizer
