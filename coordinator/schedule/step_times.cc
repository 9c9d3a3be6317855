#include "coordinator/schedule/step_times.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace caravan {
namespace {

constexpr int kAveraged = 6;           // steps of a kind
constexpr int64_t kRemembered = 2048;  // steps, so that a kind that once seemed slow gets tried again
constexpr double kPull = 0.0005;       // toward equal weights, which decides what the steps so far leave open

int Magnitude(double value) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(value))); }

std::array<int, 3> KindOf(const StepLoad& load) {
  return {Magnitude(load.tokens), Magnitude(load.draws), Magnitude(load.attended / load.tokens / 1024)};
}

}  // namespace

StepLoad StepLoad::OfSegment(int position, int tokens, int draws) {
  return {.tokens = 1.0 * tokens,
          .draws = 1.0 * draws,
          .context = 1.0 * position,
          .attended = tokens * (position + 0.5 * tokens)};
}

StepLoad StepLoad::Of(const Step& step) {
  StepLoad load;
  for (const Segment& segment : step.segments) {
    load = load + OfSegment(segment.position, static_cast<int>(segment.tokens.size()),
                            segment.Draws() + static_cast<int>(segment.targets.size()));
  }
  for (const CacheOrder& order : step.orders) {
    if (order.action == CacheOrder::Action::kCopy && order.part == CacheOrder::Part::kSlot) ++load.copies;
  }
  return load;
}

StepLoad StepLoad::operator+(const StepLoad& other) const {
  return {tokens + other.tokens, draws + other.draws, context + other.context, attended + other.attended,
          copies + other.copies};
}

// Each is scaled to what it might cost, in the time of one prompt token. The root stands for routed experts, of which
// each further token needs fewer that the step has not read yet.
StepTimes::Terms StepTimes::TermsOf(const StepLoad& load) {
  return {8,
          load.tokens,
          2 * std::sqrt(load.tokens),
          load.draws / 4,
          load.context / 4096,
          load.attended / 8192,
          load.copies / 2};
}

StepTimes::StepTimes() { weights_.fill(1); }

double StepTimes::Weigh(const Terms& terms) const {
  return std::inner_product(weights_.begin(), weights_.end(), terms.begin(), 0.0);
}

double StepTimes::Predict(const StepLoad& load) const { return Weigh(TermsOf(load)); }

double StepTimes::Recall(const StepLoad& load) const {
  const auto found = load.tokens == 0 ? kinds_.end() : kinds_.find(KindOf(load));
  if (found == kinds_.end()) return Predict(load);
  const Kind& kind = found->second;
  return Predict(load) * std::pow(kind.seconds / Weigh(kind.terms), kind.count / (kind.count + 1.0));
}

void StepTimes::Observe(const StepLoad& load, double seconds) {
  if (load.tokens == 0 || !(seconds > 0)) return;
  Kind& kind = kinds_[KindOf(load)];
  // One stall says little about the next step, but a few in a row do.
  if (kind.count > 0) seconds = std::min(seconds, 4 * kind.seconds);
  kind.count = std::min(kind.count + 1, kAveraged);
  kind.last = ++steps_;
  const auto average = [&](double mean, double value) { return mean + (value - mean) / kind.count; };
  std::ranges::transform(kind.terms, TermsOf(load), kind.terms.begin(), average);
  kind.most_tokens = std::max(kind.most_tokens, static_cast<int>(load.tokens));
  kind.seconds = average(kind.seconds, seconds);
  if (steps_ == 1) weights_.fill(seconds / Predict(load));
  const int sweeps = kind.count == 1 ? 64 : 4;
  std::erase_if(kinds_, [&](const auto& entry) { return entry.second.last + kRemembered < steps_; });
  Fit(sweeps);
}

// Coordinate descent on the normal equations, from the last fit.
void StepTimes::Fit(int sweeps) {
  std::array<Terms, kTerms> products{};
  Terms sums{};
  double log_unit = 0;
  most_tokens_ = 0;
  for (const auto& [key, kind] : kinds_) {
    for (size_t i = 0; i < kTerms; ++i) {
      const double share = kind.terms[i] / kind.seconds * kind.count / kAveraged;
      sums[i] += share;
      for (size_t j = 0; j < kTerms; ++j) products[i][j] += share * kind.terms[j] / kind.seconds;
    }
    log_unit += std::log(kind.seconds / std::reduce(kind.terms.begin(), kind.terms.end()));
    most_tokens_ = std::max(most_tokens_, kind.most_tokens);
  }
  const double unit = std::exp(log_unit / static_cast<double>(kinds_.size()));
  for (size_t i = 0; i < kTerms; ++i) {
    products[i][i] += kPull / (unit * unit);
    sums[i] += kPull / unit;
  }
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    for (size_t i = 0; i < kTerms; ++i) {
      const double error = sums[i] - Weigh(products[i]);
      weights_[i] = std::max(weights_[i] + error / products[i][i], 0.0);
    }
  }
}

}  // namespace caravan
