// Talking to a cluster from a terminal. Answers go to standard output; reasoning and timings go to standard error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/status.h"
#include "cli/endpoint.h"

namespace caravan {

// The generation flags. What is not set is left to the model's recommended settings.
struct GenerationOptions {
  std::optional<int> max_new_tokens;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int> top_k;
  std::optional<double> min_p;
  std::optional<int64_t> seed;
  std::optional<std::string> system;
  std::optional<std::string> reasoning_effort;
};

// Streams the answer to `prompt` as a user's message. The prompt "-" is read from standard input.
Status AnswerPrompt(const Endpoint& endpoint, const GenerationOptions& options, const std::string& prompt);

// Chats until /exit or the end of standard input. On a terminal it edits lines, and while it runs it takes over
// SIGINT, also when the calling thread has blocked it: Ctrl-C stops an answer or drops the line being typed. Worker
// processes must therefore be outside the terminal's process group.
Status Chat(const Endpoint& endpoint, const GenerationOptions& options);

}  // namespace caravan
