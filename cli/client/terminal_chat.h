// Talking to a cluster from a terminal. Answers go to standard output; reasoning and timings go to standard error.
#pragma once

#include <string>

#include "base/status.h"
#include "cli/client/endpoint.h"
#include "cli/flags.h"

namespace caravan::cli {

// Returns the prompt that a command line gives, normalized by RequiredText: `argument`, or standard input if that is
// "-".
StatusOr<std::string> ReadPrompt(const std::string& argument);

// Sends `prompt` as a user message, and streams the answer.
Status AnswerPrompt(const Endpoint& endpoint, const GenerationFlags& options, const std::string& prompt);

// Chats until /exit or the end of standard input. On a terminal it edits lines, and Ctrl-C stops an answer or drops the
// line being typed, so worker processes must be outside the terminal's process group.
Status Chat(const Endpoint& endpoint, const GenerationFlags& options);

}  // namespace caravan::cli
