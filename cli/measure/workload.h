// The work that `caravan bench` times, and the fastest that a machine could do it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace caravan {

struct Workload {
  enum class Kind { kPrefill, kDecode };

  Kind kind = Kind::kPrefill;
  int tokens = 0;  // timed, in each stream
  int depth = 0;   // that each stream holds beforehand
  int streams = 1;

  // As llama-bench names it, such as "tg128 @ d8192".
  std::string Name() const;

  // Decoding needs a token to start from, and its first new token comes from the prompt's step and is not timed.
  int PromptTokens() const { return kind == Kind::kPrefill ? depth + tokens : depth + 1; }
  int NewTokens() const { return kind == Kind::kPrefill ? 1 : tokens + 1; }
};

// What a token costs, over all the stages.
struct TokenCost {
  double read_bytes = 0;         // of weights
  double expert_read_bytes = 0;  // the routed experts' part of that
  double expert_bytes = 0;       // of all routed experts
  double operations = 0;         // in products with weights
  double head_operations = 0;    // the head's part of that

  // For each earlier token.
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

// Tokens that could share a step read each weight once, and choose their experts independently.
SpeedLimit LimitOf(const Workload& workload, const TokenCost& cost, const MachineLimits& machine);

// When each token of one stream arrived, in seconds.
using Arrivals = std::vector<double>;

// Tokens a second of all streams together, while every one of them was decoding. None if there was no such time.
std::optional<double> DecodeRate(std::span<const Arrivals> streams);

// Tokens a second of all streams together, over the first, the middle and the last sixteenth of each one's tokens.
// None if those take no time.
std::optional<std::array<double, 3>> CourseOf(std::span<const Arrivals> streams);

}  // namespace caravan
