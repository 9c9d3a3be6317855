// How a token is sampled from a row of logits, and what is reported about it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/inference/types.h"

namespace caravan {

struct LogitBias {
  TokenId token = 0;
  float bias = 0;
};

struct SamplingParams {
  float temperature = 1;  // 0 is greedy
  int top_k = 0;          // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  // over prompt and output
  float presence_penalty = 0;    // over the output
  float frequency_penalty = 0;   // over the output
  std::vector<LogitBias> logit_bias;
  uint64_t seed = 0;                // the random number for a token is a hash of this and its position
  std::optional<int> top_logprobs;  // when set, report the token's logprob and this many of the likeliest
  bool report_logits = false;       // report the whole row too, to compare two models

  bool HasPenalties() const { return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0; }
};

// A token that occurs in the sequence, for the penalties. One that is only in the prompt has a count of 0.
struct SeenToken {
  TokenId token = 0;
  int output_count = 0;
};

// Logprobs are the model's own, before bias, penalties and temperature.
struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

struct ScoredToken {
  TokenId token = 0;
  float logprob = 0;              // valid only if `top_logprobs` was set
  std::vector<TokenLogprob> top;  // likeliest first
  std::vector<float> logits;      // filled only if `report_logits` was set

  bool operator==(const ScoredToken&) const = default;
};

}  // namespace caravan
