#include "coordinator/schedule/batch/step_time_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace caravan::schedule {
namespace {

// A bucket averages about this many of its latest steps.
constexpr int kAveragedSteps = 6;

// A bucket expires after this many other steps, so that a size which once seemed slow gets tried again.
constexpr int64_t kBucketLifetime = 2048;

// The strength of a prior that all weights are equal. It decides what the observations leave open.
constexpr double kRegularization = 0.0005;

int Log2Class(double value) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(value))); }

std::array<int, 3> BucketKey(const StepFeatures& step) {
  return {Log2Class(step.tokens), Log2Class(step.logit_rows), Log2Class(step.attention_pairs / step.tokens / 1024)};
}

}  // namespace

StepFeatures StepFeatures::OfSegment(int position, int tokens, int logit_rows) {
  return {.tokens = 1.0 * tokens,
          .logit_rows = 1.0 * logit_rows,
          .context_tokens = 1.0 * position,
          .attention_pairs = tokens * (position + 0.5 * tokens)};
}

StepFeatures StepFeatures::Of(const proto::Step& step) {
  StepFeatures features;
  for (const proto::Segment& segment : step.segments) {
    features = features + OfSegment(segment.position, static_cast<int>(segment.tokens.size()),
                                    segment.NumSamples() + static_cast<int>(segment.targets.size()));
  }
  for (const proto::CacheOrder& order : step.orders) {
    if (order.action == proto::CacheOrder::Action::kCopy && order.part == proto::CacheOrder::Part::kSlot)
      ++features.state_copies;
  }
  return features;
}

StepFeatures StepFeatures::operator+(const StepFeatures& other) const {
  return {tokens + other.tokens, logit_rows + other.logit_rows, context_tokens + other.context_tokens,
          attention_pairs + other.attention_pairs, state_copies + other.state_copies};
}

// Each term is scaled to a guess of its cost, in units of one prefill token. The square root models routed experts:
// each further token needs fewer experts that the step has not read already.
StepTimeModel::Terms StepTimeModel::TermsOf(const StepFeatures& step) {
  return {8,
          step.tokens,
          2 * std::sqrt(step.tokens),
          step.logit_rows / 4,
          step.context_tokens / 4096,
          step.attention_pairs / 8192,
          step.state_copies / 2};
}

StepTimeModel::StepTimeModel() { weights_.fill(1); }

double StepTimeModel::WeightedSum(const Terms& terms) const {
  return std::inner_product(weights_.begin(), weights_.end(), terms.begin(), 0.0);
}

double StepTimeModel::Predict(const StepFeatures& step) const { return WeightedSum(TermsOf(step)); }

double StepTimeModel::PredictCorrected(const StepFeatures& step) const {
  const auto found = step.tokens == 0 ? buckets_.end() : buckets_.find(BucketKey(step));
  if (found == buckets_.end()) return Predict(step);
  const Bucket& bucket = found->second;
  return Predict(step) * std::pow(bucket.seconds / WeightedSum(bucket.terms), bucket.count / (bucket.count + 1.0));
}

void StepTimeModel::Observe(const StepFeatures& step, double seconds) {
  if (step.tokens == 0 || !(seconds > 0)) return;
  Bucket& bucket = buckets_[BucketKey(step)];
  // An outlier is clipped: one stall says little about the next step, but a few in a row do.
  if (bucket.count > 0) seconds = std::min(seconds, 4 * bucket.seconds);
  bucket.count = std::min(bucket.count + 1, kAveragedSteps);
  bucket.last_step = ++num_steps_;
  const auto average = [&](double mean, double value) { return mean + (value - mean) / bucket.count; };
  std::ranges::transform(bucket.terms, TermsOf(step), bucket.terms.begin(), average);
  bucket.max_tokens = std::max(bucket.max_tokens, static_cast<int>(step.tokens));
  bucket.seconds = average(bucket.seconds, seconds);
  if (num_steps_ == 1) weights_.fill(seconds / Predict(step));
  const int num_sweeps = bucket.count == 1 ? 64 : 4;
  std::erase_if(buckets_, [&](const auto& entry) { return entry.second.last_step + kBucketLifetime < num_steps_; });
  Fit(num_sweeps);
}

// Solves the normal equations by coordinate descent, starting from the previous weights.
void StepTimeModel::Fit(int num_sweeps) {
  std::array<Terms, kNumTerms> gram{};
  Terms targets{};
  double log_prior = 0;
  max_observed_tokens_ = 0;
  for (const auto& [key, bucket] : buckets_) {
    for (size_t i = 0; i < kNumTerms; ++i) {
      const double weighted_term = bucket.terms[i] / bucket.seconds * bucket.count / kAveragedSteps;
      targets[i] += weighted_term;
      for (size_t j = 0; j < kNumTerms; ++j) gram[i][j] += weighted_term * bucket.terms[j] / bucket.seconds;
    }
    log_prior += std::log(bucket.seconds / std::reduce(bucket.terms.begin(), bucket.terms.end()));
    max_observed_tokens_ = std::max(max_observed_tokens_, bucket.max_tokens);
  }
  const double prior_weight = std::exp(log_prior / static_cast<double>(buckets_.size()));
  for (size_t i = 0; i < kNumTerms; ++i) {
    gram[i][i] += kRegularization / (prior_weight * prior_weight);
    targets[i] += kRegularization / prior_weight;
  }
  for (int sweep = 0; sweep < num_sweeps; ++sweep) {
    for (size_t i = 0; i < kNumTerms; ++i) {
      const double residual = targets[i] - WeightedSum(gram[i]);
      weights_[i] = std::max(weights_[i] + residual / gram[i][i], 0.0);
    }
  }
}

}  // namespace caravan::schedule
