// The replies of OpenAI's Completions and Chat Completions APIs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/http/generation.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::http {

struct OpenAiReplyOptions {
  std::string model;
  int choices = 1;
  bool logprobs = false;
  bool token_ids = false;
  bool progress = false;      // whether a stream reports the progress of its prefill
  bool stream_usage = false;  // whether a stream ends with a chunk that has the usage
};

// A prompt that its choices begin with, for `echo: true`.
struct Echo {
  std::vector<TokenId> tokens;
  std::optional<std::string> text;  // if it was given as text
};

// `echoes` has every prompt or none. `tokenizer` must outlive the result.
std::unique_ptr<WireFormat> CompletionFormat(const text::Tokenizer& tokenizer, OpenAiReplyOptions options,
                                             std::vector<Echo> echoes);
std::unique_ptr<WireFormat> ChatCompletionFormat(const text::Tokenizer& tokenizer, OpenAiReplyOptions options);

}  // namespace caravan::http
