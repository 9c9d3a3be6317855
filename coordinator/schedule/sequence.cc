#include "coordinator/schedule/sequence.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <string_view>
#include <utility>

#include "base/arithmetic.h"

namespace caravan {
namespace {

Status CheckToken(std::string_view place, TokenId token, int vocabulary) {
  if (token >= 0 && token < vocabulary) return OkStatus();
  return Invalid("{} has token {}, but the model's tokens are 0 to {}", place, token, vocabulary - 1);
}

Status Require(bool holds, std::string_view name, float value, std::string_view expected) {
  return holds && std::isfinite(value) ? OkStatus() : Invalid("{} is {}, but must be {}", name, value, expected);
}

Status CheckSampling(const SamplingParams& params, int vocabulary) {
  RETURN_IF_ERROR(Require(params.temperature >= 0, "temperature", params.temperature, "0 or more"));
  RETURN_IF_ERROR(Require(params.top_k >= 0, "top_k", static_cast<float>(params.top_k), "0 or more"));
  RETURN_IF_ERROR(Require(params.top_p >= 0 && params.top_p <= 1, "top_p", params.top_p, "from 0 to 1"));
  RETURN_IF_ERROR(Require(params.min_p >= 0 && params.min_p <= 1, "min_p", params.min_p, "from 0 to 1"));
  RETURN_IF_ERROR(Require(params.repetition_penalty > 0, "repetition_penalty", params.repetition_penalty, "above 0"));
  RETURN_IF_ERROR(Require(true, "presence_penalty", params.presence_penalty, "finite"));
  RETURN_IF_ERROR(Require(true, "frequency_penalty", params.frequency_penalty, "finite"));
  for (const LogitBias& entry : params.logit_bias) {
    RETURN_IF_ERROR(CheckToken("logit_bias", entry.token, vocabulary));
    RETURN_IF_ERROR(Require(true, "a logit_bias", entry.bias, "finite"));
  }
  if (const int top = params.top_logprobs.value_or(0); top < 0 || top > vocabulary) {
    return Invalid("top_logprobs is {}, but must be from 0 to {}", top, vocabulary);
  }
  return OkStatus();
}

}  // namespace

Status CheckRequest(const Request& request, int vocabulary, int context) {
  if (request.prompt.empty()) return Invalid("the prompt has no tokens; give it at least one");
  if (request.max_new_tokens < 0) return Invalid("max_tokens is {}, but must be 0 or more", request.max_new_tokens);
  if (std::ssize(request.prompt) + std::min(request.max_new_tokens, 1) > context) {
    return Invalid("the prompt has {} tokens, which leaves no room in the context of {}; shorten it or raise `context`",
                   request.prompt.size(), context);
  }
  for (const TokenId token : request.prompt) RETURN_IF_ERROR(CheckToken("the prompt", token, vocabulary));
  return CheckSampling(request.sampling, vocabulary);
}

Sequence::Sequence(RequestId id, Request request, int context)
    : id_(id),
      tokens_(std::move(request.prompt)),
      prompt_size_(static_cast<int>(tokens_.size())),
      limit_(prompt_size_ + std::min(request.max_new_tokens, context - prompt_size_)),
      sampling_(std::move(request.sampling)),
      stop_tokens_(std::move(request.stop_tokens)),
      score_prompt_(request.score_prompt) {
  if (!sampling_.HasPenalties()) return;
  for (const TokenId token : tokens_) output_counts_.try_emplace(token, 0);
}

Segment Sequence::Cut(int count) {
  CARAVAN_CHECK(count > 0 && count <= ready());
  const int begin = scheduled_;
  const int end = scheduled_ += count;
  const int page_count = CeilDiv(end, kPageTokens);
  CARAVAN_CHECK(page_count <= std::ssize(pages));
  Segment segment{.sequence = id_,
                  .slot = slot,
                  .position = begin,
                  .form = begin < prompt_size_ ? Form::kBulk : Form::kStep,
                  .tokens = {tokens_.begin() + begin, tokens_.begin() + end},
                  .pages = {pages.begin(), pages.begin() + page_count}};

  const int scores_end = std::min(end, prompt_size_ - 1);
  if (score_prompt_ && scores_end > std::max(begin, scored_)) {
    segment.targets.assign(tokens_.begin() + begin + 1, tokens_.begin() + scores_end + 1);
  }
  if (end == std::ssize(tokens_) && !awaiting_token_) {
    segment.sample = awaiting_token_ = true;
    segment.seen.reserve(output_counts_.size());
    for (const auto& [token, times] : output_counts_) segment.seen.push_back({token, times});
  }
  if (segment.sample || !segment.targets.empty()) segment.sampling = sampling_;
  return segment;
}

Update Sequence::Absorb(int position, SegmentResult result) {
  Update update{.status = std::move(result.status)};
  if (!update.status.ok()) return update;

  // After a rewind, a segment may score again what has been reported.
  if (const int end = position + static_cast<int>(result.scored.size()); !result.scored.empty() && end > scored_) {
    CARAVAN_CHECK(position <= scored_);
    result.scored.erase(result.scored.begin(), result.scored.begin() + (scored_ - position));
    update.prompt_scores = std::move(result.scored);
    scored_ = end;
    if (!generates() && scored_ == length()) update.finish = FinishReason::kLength;
  }

  for (ScoredToken& sampled : result.sampled) {
    const TokenId token = sampled.token;
    awaiting_token_ = false;
    tokens_.push_back(token);
    if (sampling_.HasPenalties()) ++output_counts_[token];
    update.tokens.push_back(std::move(sampled));
    if (std::ssize(tokens_) == limit_) update.finish = FinishReason::kLength;
    if (std::ranges::count(stop_tokens_, token) > 0) update.finish = FinishReason::kStop;
    if (update.finish) break;
  }
  return update;
}

}  // namespace caravan
