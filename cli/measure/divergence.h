// The statistics of `caravan perplexity`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/files/file.h"

namespace caravan {

struct Estimate {
  double mean = 0;
  double error = 0;  // the standard error of the mean, for independent samples
};

Estimate MeanOf(std::span<const double> samples);
Estimate PerplexityOf(std::span<const double> logprobs);

// The KL divergence of the distribution that `logits` give from the one that `reference` gives, in nats.
double Divergence(std::span<const float> reference, std::span<const float> logits);

// One model's rows of logits, kept on disk at two bytes each while another model takes its place in memory. The file
// has no name, so it goes with the process.
class LogitStore {
 public:
  // In $TMPDIR, or else /var/tmp. Fails if there is no room.
  static StatusOr<LogitStore> Create(int64_t rows, int vocabulary);

  Status Put(int64_t row, std::span<const float> logits) const;

  // Less their greatest, and rounded to F16.
  StatusOr<std::vector<float>> Get(int64_t row) const;

 private:
  File file_;
  int vocabulary_ = 0;
};

}  // namespace caravan
