// The statistics of `caravan perplexity`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/files/file.h"

namespace caravan::cli {

struct Estimate {
  double mean = 0;
  double error = 0;  // the standard error of the mean, for independent samples
};

Estimate MeanOf(std::span<const double> samples);
Estimate PerplexityOf(std::span<const double> logprobs);

// Returns KL(softmax(reference) || softmax(logits)), in nats.
double Divergence(std::span<const float> reference, std::span<const float> logits);

// Stores the reference model's logits on disk, at two bytes each, while the other model is in memory. The file is
// unlinked, so it disappears with the process.
class LogitStore {
 public:
  // Creates the file in $TMPDIR, or else in /var/tmp. Fails if there is no room.
  static StatusOr<LogitStore> Create(int64_t rows, int vocabulary);

  Status Put(int64_t row, std::span<const float> logits) const;

  // Returns the row's logits minus their maximum, rounded to F16.
  StatusOr<std::vector<float>> Get(int64_t row) const;

 private:
  File file_;
  int vocabulary_ = 0;
};

}  // namespace caravan::cli
