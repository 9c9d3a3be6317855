// How fast a worker computes, as probed or as assumed.
#pragma once

#include <array>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/plan/cost/work.h"

namespace caravan::plan {

// Seconds, by the tokens that share a step.
struct TimeCurve {
  static constexpr std::array<int, 4> kTokens{1, 4, 16, 128};

  // Straight between the points and beyond the last, and nothing for no tokens.
  double At(double tokens) const;

  std::array<double, kTokens.size()> seconds{};
};

struct ProbedProduct {
  ProductShape shape;
  TimeCurve per_weight;
};

// Multiply-adds a second, in each form.
struct MixerRate {
  double step = 0;
  double bulk = 0;
};

// Of one of a node's workers, on its CPU cores or on its GPU. Rates are for a second.
struct NodeSpeed {
  int threads = 1;

  // The nearest in shape stands for any product in the same format.
  std::vector<ProbedProduct> products;

  // For the other formats: one token waits for the bytes or for unpacking them, and each further one for arithmetic.
  double read_bytes = 0;
  double unpacked_weights = 0;
  double integer_multiply_adds = 0;
  double float_multiply_adds = 0;

  MixerRate attention, delta;
  double sampled_logits = 0;    // by one thread
  double sublayer_seconds = 0;  // whatever the work: barriers or kernel launches, and norms

  // While all the node's workers compute: what each can read, and how many times as long its arithmetic takes.
  double crowded_read_bytes = std::numeric_limits<double>::infinity();
  double crowding = 1;

  TimeCurve TimeOf(std::span<const Products> list, bool crowded) const;

  // As if on so many threads, with their part of the memory's speed.
  NodeSpeed On(int other_threads) const;
};

// What is assumed of a CPU core, which is about what one of a recent server does.
inline constexpr double kAssumedIntegerRate = 100e9;
inline constexpr double kAssumedFloatRate = 40e9;

// The kernels reach about this much of a memory's rated bandwidth.
inline constexpr double kReachedBandwidth = 0.7;

// The `memory_bandwidth` of a node that states none.
double AssumedBandwidth(int threads);

// `bandwidth` is the worker's part of its node's.
NodeSpeed AssumedCpuSpeed(int threads, double bandwidth);

// In proportion to the bandwidth, from what an H100 does.
NodeSpeed AssumedGpuSpeed(double bandwidth);

}  // namespace caravan::plan
