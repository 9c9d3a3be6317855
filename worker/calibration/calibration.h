// Collects statistics of the inputs of a stage's matrices, for an importance matrix.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/expert_source.h"
#include "model/model.h"

namespace caravan::worker {

// For the thread that runs the stage. It must outlive the matrices and sources that it watches. Only the CPU
// device reports a matrix's inputs.
class Calibration {
 public:
  Calibration();
  ~Calibration();

  // The observer for a Matrix that was made from `weight`, which is one of the checkpoint's or some of its rows. The
  // Matrix may be its transpose, or its `columns` columns from `first_column`.
  kernels::InputObserver* Watch(const model::Weight& weight, int first_column, int columns);

  // The same experts, observed. `experts` is what `source` was made from.
  std::unique_ptr<kernels::ExpertSource> Watch(std::unique_ptr<kernels::ExpertSource> source,
                                               std::span<const model::Mlp> experts);

  // The statistics so far, in pieces of at most 2 MiB that quantizer::MergedStats takes in any order. Empty past the
  // last.
  std::string Piece(int index) const;

 private:
  class Observer;
  class WatchedExperts;

  std::vector<std::unique_ptr<Observer>> observers_;
};

}  // namespace caravan::worker
