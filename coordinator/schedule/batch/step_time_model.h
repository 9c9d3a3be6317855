// Predicts how long a step keeps its slowest stage busy, from the steps that have run.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>

#include "proto/step.h"

namespace caravan::schedule {

// What a step's time depends on.
struct StepFeatures {
  double tokens = 0;
  double logit_rows = 0;
  double context_tokens = 0;   // cached tokens that attention reads
  double attention_pairs = 0;  // pairs of a query and an earlier key
  double state_copies = 0;

  static StepFeatures OfSegment(int position, int tokens, int logit_rows);
  static StepFeatures Of(const proto::Step& step);

  StepFeatures operator+(const StepFeatures& other) const;
};

// A linear model with non-negative weights, fitted by least squares of the relative error. Steps of similar size are
// first averaged into a bucket, so that a thousand small steps do not outweigh a few large ones.
class StepTimeModel {
 public:
  StepTimeModel();

  void Observe(const StepFeatures& step, double seconds);

  // Returns seconds. Until a step has been observed, only the ratios between predictions mean anything.
  double Predict(const StepFeatures& step) const;

  // Corrects the prediction by the model's error in the step's bucket. That is more accurate where the model fits
  // badly, but it jumps between buckets.
  double PredictCorrected(const StepFeatures& step) const;

  bool has_observations() const { return !buckets_.empty(); }

  // The size of the largest step in a bucket that has not expired.
  int max_observed_tokens() const { return max_observed_tokens_; }

 private:
  static constexpr size_t kNumTerms = 7;
  using Terms = std::array<double, kNumTerms>;

  struct Bucket {
    Terms terms{};       // a moving average
    double seconds = 0;  // a moving average
    int count = 0;       // how many steps the averages stand for
    int max_tokens = 0;
    int64_t last_step = 0;
  };

  static Terms TermsOf(const StepFeatures& step);
  double WeightedSum(const Terms& terms) const;
  void Fit(int num_sweeps);

  std::map<std::array<int, 3>, Bucket> buckets_;
  int64_t num_steps_ = 0;
  int max_observed_tokens_ = 0;
  Terms weights_{};
};

}  // namespace caravan::schedule
