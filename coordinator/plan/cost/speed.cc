#include "coordinator/plan/cost/speed.h"

#include <algorithm>
#include <cmath>

#include "base/ratio.h"

namespace caravan::plan {
namespace {

const ProbedProduct* Nearest(std::span<const ProbedProduct> products, const ProductShape& shape) {
  const ProbedProduct* nearest = nullptr;
  double least = std::numeric_limits<double>::infinity();
  for (const ProbedProduct& product : products) {
    if (product.shape.format != shape.format || product.shape.precision != shape.precision) continue;
    const double distance = std::abs(std::log(Ratio(product.shape.rows, shape.rows))) +
                            std::abs(std::log(Ratio(product.shape.cols, shape.cols)));
    if (distance >= least) continue;
    least = distance;
    nearest = &product;
  }
  return nearest;
}

bool MultipliesFloats(const ProductShape& shape) {
  return shape.precision == Precision::kFloat || shape.format->block_values == 1 ||
         shape.format->name.find("FP8") != std::string_view::npos;
}

}  // namespace

double TimeCurve::At(double tokens) const {
  if (tokens <= 0) return 0;
  size_t upper = 1;
  while (upper + 1 < kTokens.size() && tokens > kTokens[upper]) ++upper;
  const double along = (tokens - kTokens[upper - 1]) / (kTokens[upper] - kTokens[upper - 1]);
  return std::lerp(seconds[upper - 1], seconds[upper], along);
}

TimeCurve NodeSpeed::TimeOf(std::span<const Products> list, bool contended) const {
  TimeCurve curve;
  for (const auto& [shape, count, bytes] : list) {
    const auto weights = static_cast<double>(shape.weights() * count);
    const ProbedProduct* probed = Nearest(products, shape);
    const double first = std::max(Ratio(bytes, read_bytes), weights / dequantized_weights);
    const double further = weights / (MultipliesFloats(shape) ? float_multiply_adds : integer_multiply_adds);
    for (size_t i = 0; i < curve.seconds.size(); ++i) {
      const double alone =
          probed != nullptr ? weights * probed->per_weight.seconds[i] : first + further * (TimeCurve::kTokens[i] - 1);
      curve.seconds[i] += contended ? std::max(alone * contention_factor, Ratio(bytes, contended_read_bytes)) : alone;
    }
  }
  return curve;
}

NodeSpeed NodeSpeed::On(int other_threads) const {
  NodeSpeed other = *this;
  other.threads = other_threads;
  const double factor = Ratio(other_threads, threads);
  for (double* rate : {&other.read_bytes, &other.dequantized_weights, &other.integer_multiply_adds,
                       &other.float_multiply_adds, &other.attention.decode, &other.attention.prefill,
                       &other.delta.decode, &other.delta.prefill, &other.contended_read_bytes}) {
    *rate *= factor;
  }
  for (ProbedProduct& product : other.products) {
    for (double& seconds : product.per_weight.seconds) seconds /= factor;
  }
  return other;
}

double AssumedBandwidth(int threads) { return std::min(20e9 * threads, 200e9); }

NodeSpeed AssumedCpuSpeed(int threads, double bandwidth) {
  const double floats = kAssumedFloatRate * threads;
  return {.threads = threads,
          .read_bytes = kReachedBandwidth * bandwidth,
          .dequantized_weights = 35e9 * threads,
          .integer_multiply_adds = kAssumedIntegerRate * threads,
          .float_multiply_adds = floats,
          .attention = {floats / 2, floats},
          .delta = {floats / 8, floats / 2},
          .sampled_logits = 5e8,
          .sublayer_seconds = 3e-6 * (1 + std::log2(threads))};
}

NodeSpeed AssumedGpuSpeed(double bandwidth) {
  const double products = 65 * bandwidth;
  return {.threads = 64,
          .read_bytes = 0.8 * bandwidth,
          .dequantized_weights = 1.3 * bandwidth,
          .integer_multiply_adds = products,
          .float_multiply_adds = products,
          .attention = {products / 4, products / 2},
          .delta = {bandwidth / 4, bandwidth},
          .sampled_logits = 5e9,
          .sublayer_seconds = 7e-6};
}

}  // namespace caravan::plan
