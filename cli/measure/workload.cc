#include "cli/measure/workload.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace caravan::cli {

std::string Workload::Name() const {
  const std::string name = fmt::format("{}{}", kind == Kind::kPrefill ? "pp" : "tg", tokens);
  return depth == 0 ? name : fmt::format("{} @ d{}", name, depth);
}

SpeedLimit LimitOf(const Workload& workload, const TokenCost& cost, const MachineLimits& machine) {
  // The best case is one step with all the prompts, or with one decode token of each stream. Only a stream's last token
  // needs the LM head.
  const bool prefill = workload.kind == Workload::Kind::kPrefill;
  const double streams = workload.streams;
  const double tokens = prefill ? streams * workload.tokens : streams;
  const double attention = (workload.depth + workload.tokens / 2.0) *
                           (prefill ? cost.prompt_attention_operations : cost.decode_attention_operations);
  const double operations =
      tokens * (cost.operations - cost.head_operations + attention) + streams * cost.head_operations;

  const double chosen = cost.expert_bytes == 0 ? 0 : cost.expert_read_bytes / cost.expert_bytes;
  const double mean_depth = workload.depth + (prefill ? 0 : workload.tokens / 2.0);
  const double bytes = cost.read_bytes - cost.expert_read_bytes +
                       cost.expert_bytes * (1 - std::pow(1 - chosen, tokens)) + streams * mean_depth * cost.cache_bytes;

  const double reading = bytes / machine.read_bytes_per_second;
  const double computing = operations / machine.operations_per_second;
  return {.tokens_per_second = tokens / std::max(reading, computing),
          .memory_bound = reading >= computing,
          .memory = tokens / reading,
          .compute = tokens / computing};
}

std::optional<double> DecodeRate(std::span<const Arrivals> streams) {
  double begin = 0;
  double end = std::numeric_limits<double>::infinity();
  for (const Arrivals& stream : streams) {
    if (stream.empty()) return std::nullopt;
    begin = std::max(begin, stream.front());
    end = std::min(end, stream.back());
  }
  // A step's tokens arrive in a burst, which `begin` or `end` may split. So each stream is timed between two of its own
  // tokens: its first at or after `begin`, and its first at or after `end`.
  double rate = 0;
  for (const Arrivals& stream : streams) {
    const auto first = std::ranges::lower_bound(stream, begin);
    const auto last = std::ranges::lower_bound(stream, end);
    if (first >= last) return std::nullopt;
    rate += static_cast<double>(last - first) / (*last - *first);
  }
  return rate;
}

std::optional<std::array<double, 3>> RatesOverTime(std::span<const Arrivals> streams) {
  std::array<double, 3> rates{};
  for (const Arrivals& stream : streams) {
    const size_t timed = std::max<size_t>(stream.size(), 1) - 1;
    const size_t window = timed / 16;
    for (size_t part = 0; part < rates.size(); ++part) {
      const size_t first = (timed - window) * part / 2;
      if (window == 0 || stream[first + window] <= stream[first]) return std::nullopt;
      rates[part] += static_cast<double>(window) / (stream[first + window] - stream[first]);
    }
  }
  return rates;
}

}  // namespace caravan::cli
