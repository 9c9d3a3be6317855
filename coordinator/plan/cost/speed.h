// How fast a worker computes, as probed or as assumed.
#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/plan/cost/work.h"

namespace caravan::plan {

// A time in seconds, as a function of the number of tokens in a step.
struct TimeCurve {
  static constexpr std::array<int, 4> kTokens{1, 4, 16, 128};

  // Interpolates linearly between the points, and extrapolates beyond the last. Returns 0 for no tokens.
  double At(double tokens) const;

  std::array<double, kTokens.size()> seconds{};
};

struct ProbedProduct {
  ProductShape shape;
  TimeCurve per_weight;
};

// The multiply-adds a second of a token mixer, in each phase.
struct MixerRate {
  double decode = 0;
  double prefill = 0;
};

// The speed of one of a node's workers, on its CPU cores or on its GPU. All rates are per second.
struct NodeSpeed {
  int threads = 1;

  // Measured times. A product is estimated from the entry with the same format and the nearest shape.
  std::vector<ProbedProduct> products;

  // Rates for the formats that were not measured. The first token is bound by reading the bytes or by dequantizing
  // them, and each further token by arithmetic.
  double read_bytes = 0;
  double dequantized_weights = 0;
  double integer_multiply_adds = 0;
  double float_multiply_adds = 0;

  MixerRate attention, delta;
  double sampled_logits = 0;    // by one thread
  double sublayer_seconds = 0;  // the fixed cost of a sublayer: barriers or kernel launches, and norms

  // While all the node's workers compute: the bandwidth that each gets, and the factor by which its arithmetic slows.
  double contended_read_bytes = std::numeric_limits<double>::infinity();
  double contention_factor = 1;

  TimeCurve TimeOf(std::span<const Products> list, bool contended) const;

  // Returns the speed scaled to `other_threads` threads, assuming that memory bandwidth scales with them.
  NodeSpeed On(int other_threads) const;
};

// The assumed multiply-adds a second of one CPU core, which are about those of a recent server.
inline constexpr double kAssumedIntegerRate = 100e9;
inline constexpr double kAssumedFloatRate = 40e9;

// The kernels reach about this fraction of the memory's rated bandwidth.
inline constexpr double kReachedBandwidth = 0.7;

// Returns the default for a node that states no `memory_bandwidth`.
double AssumedBandwidth(int threads);

// `bandwidth` is the worker's part of its node's.
NodeSpeed AssumedCpuSpeed(int threads, double bandwidth);

// Scales an H100's rates in proportion to the memory bandwidth.
NodeSpeed AssumedGpuSpeed(double bandwidth);

}  // namespace caravan::plan
