// The work that `caravan bench` times, and the fastest that a machine could do it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace caravan::cli {

struct Workload {
  enum class Kind { kPrefill, kDecode };

  Kind kind = Kind::kPrefill;
  int tokens = 0;  // the tokens that are timed in each stream
  int depth = 0;   // the tokens already in each stream's KV cache
  int streams = 1;

  // Returns the name that llama-bench would use, such as "tg128 @ d8192".
  std::string Name() const;

  // Decode needs one prompt token to start from. Its first new token comes from the prefill step, and is not timed.
  int PromptTokens() const { return kind == Kind::kPrefill ? depth + tokens : depth + 1; }
  int NewTokens() const { return kind == Kind::kPrefill ? 1 : tokens + 1; }
};

// What a token costs, over all the stages.
struct TokenCost {
  double read_bytes = 0;         // the bytes of weights that it reads
  double expert_read_bytes = 0;  // the routed experts' part of that
  double expert_bytes = 0;       // the size of all routed experts
  double operations = 0;         // in matrix multiplications with weights
  double head_operations = 0;    // the LM head's part of that

  // These three are per token of context.
  double cache_bytes = 0;
  double prompt_attention_operations = 0;
  double decode_attention_operations = 0;
};

struct MachineLimits {
  int threads = 0;
  double read_bytes_per_second = 0;
  double operations_per_second = 0;
};

struct SpeedLimit {
  double tokens_per_second = 0;
  bool memory_bound = false;
  double memory = 0;  // each bound alone, in tokens a second
  double compute = 0;
};

// Returns the roofline limit of a workload. It assumes that tokens that could share a step read each weight once, and
// that they choose their experts independently.
SpeedLimit LimitOf(const Workload& workload, const TokenCost& cost, const MachineLimits& machine);

// When each token of one stream arrived, in seconds.
using Arrivals = std::vector<double>;

// Returns the total tokens per second during the time when all streams were decoding, or nullopt if there was no such
// time.
std::optional<double> DecodeRate(std::span<const Arrivals> streams);

// Returns the total tokens per second over the first, the middle and the last sixteenth of each stream's tokens, or
// nullopt if one of those spans takes no time.
std::optional<std::array<double, 3>> RatesOverTime(std::span<const Arrivals> streams);

}  // namespace caravan::cli
