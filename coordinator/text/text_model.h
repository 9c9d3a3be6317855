// The text side of a checkpoint: all that lies between a request and token ids.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/inference/sampling.h"
#include "base/status.h"
#include "coordinator/text/chat_format.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::model {
struct TokenizerSource;
}  // namespace caravan::model

namespace caravan::text {

// Thread-safe, and neither pointer is null. Without a tokenizer, tokens are spelled `token_id:N` and encoding fails;
// without a usable chat template, rendering fails. Both say why.
struct TextModel {
  // One line that shows how the model writes a tool call, or "none: " and the reason.
  std::string DescribeTools() const;

  std::unique_ptr<const Tokenizer> tokenizer;
  std::unique_ptr<const ChatFormat> chat;
  std::vector<TokenId> stop_tokens;
  std::vector<std::string> efforts;  // the values of `reasoning_effort` that it takes, ascending; empty for any

  // What the publisher recommends, for the settings that a request leaves out.
  SamplingParams sampling;
  SamplingParams reasoning_sampling;  // for a prompt that is `in_reasoning`
};

// Unless it is empty, `chat_template` is Jinja source that replaces the checkpoint's template. Loading fails if it
// cannot render a user's message.
StatusOr<TextModel> LoadTextModel(const model::TokenizerSource& source, const std::string& chat_template = "");

// `checkpoint` is on this machine: a GGUF file or a folder. Its weights are not read and need not be there.
StatusOr<TextModel> LoadTextModel(const std::filesystem::path& checkpoint);

// Reads a file for LoadTextModel's `chat_template`, and checks that it parses.
StatusOr<std::string> ReadChatTemplate(const std::filesystem::path& path);

}  // namespace caravan::text
