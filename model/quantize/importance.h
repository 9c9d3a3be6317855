// How much each column of a tensor matters.
#pragma once

#include <vector>

#include "model/quantize/imatrix.h"

namespace caravan::model::quantizer {

// Either may be null. Thread-safe.
struct Importance {
  const Imatrix* imatrix = nullptr;
  const Tallies* probes = nullptr;  // for the tensors that `imatrix` lacks

  // As MeanSquares(): for each of the tensor's matrices, or once for all of them, or empty.
  StatusOr<std::vector<float>> Of(int tensor) const {
    if (imatrix != nullptr) {
      ASSIGN_OR_RETURN(const InputSums sums, imatrix->Read(tensor));
      if (std::vector<float> means = MeanSquares(sums); !means.empty()) return means;
    }
    return probes == nullptr ? std::vector<float>{} : MeanSquares(probes->Of(tensor));
  }
};

// One matrix's part of that.
inline std::span<const float> ColumnsOf(std::span<const float> importance, int matrix, int cols) {
  return std::ssize(importance) <= cols ? importance : importance.subspan(int64_t{matrix} * cols, cols);
}

}  // namespace caravan::model::quantizer
