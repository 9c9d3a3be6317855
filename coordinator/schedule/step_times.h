// Learns how long a step keeps its slowest stage busy, from the steps that have run.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "proto/step.h"

namespace caravan {

// What a step's time depends on.
struct StepLoad {
  double tokens = 0;
  double draws = 0;     // rows of logits
  double context = 0;   // cached tokens that are read
  double attended = 0;  // pairs of a token and an earlier one
  double copies = 0;    // of states

  static StepLoad OfSegment(int position, int tokens, int draws);
  static StepLoad Of(const Step& step);

  StepLoad operator+(const StepLoad& other) const;
};

// The time is a sum of terms with weights that are not negative, fitted by least squares of the relative error. Steps
// are averaged by kind first, so that a thousand small ones do not drown out a few large ones.
class StepTimes {
 public:
  StepTimes();

  void Observe(const StepLoad& load, double seconds);

  // Before any step has been observed, only the ratios of predictions mean anything.
  double Predict(const StepLoad& load) const;

  // Leans toward what such steps have taken. That is closer where the terms fit badly, but is not smooth.
  double Recall(const StepLoad& load) const;

  bool measured() const { return !kinds_.empty(); }

  // Of the steps that it remembers.
  int most_tokens() const { return most_tokens_; }

 private:
  static constexpr size_t kTerms = 7;
  using Terms = std::array<double, kTerms>;

  struct Kind {
    Terms terms{};
    int most_tokens = 0;
    double seconds = 0;
    int count = 0;
    int64_t last = 0;  // the step
  };

  static Terms TermsOf(const StepLoad& load);
  double Weigh(const Terms& terms) const;
  void Fit(int sweeps);

  std::map<std::array<int, 3>, Kind> kinds_;
  int64_t steps_ = 0;
  int most_tokens_ = 0;
  Terms weights_{};
};

}  // namespace caravan
