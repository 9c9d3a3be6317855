// Small models around a chat template, and a thorough check of the template's tool calls.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/coordinator/text/reply_support.h"

namespace caravan::test {

// How a made-up vocabulary spells the template's tags. The tokens that end a turn are always special.
enum class TagTokens {
  kSpecial,  // each tag is a special token
  kSome,     // tags about tools or thinking are added tokens that are not special, and the others are plain text
  kNone,     // each tag is plain text
};

inline constexpr TagTokens kAllTagTokens[] = {TagTokens::kSpecial, TagTokens::kSome, TagTokens::kNone};

using NamedArguments = std::vector<std::pair<std::string, text::Json>>;

// The source of one of the templates in tests/coordinator/text/templates.
std::string SampleTemplate(std::string_view name);

// A model with a token for each byte, for each of `words`, and for the template's tags.
Dialect ModelOfTemplate(const std::string& source, TagTokens tag_tokens, const std::vector<std::string>& words = {});

// An assistant's message in a chat completion request.
text::Json AssistantMessage(const std::string& content, const NamedArguments& calls);

// The tokens that the model would generate for `message` after the prompt of `request`, according to its template.
Tokens RenderedReply(const Dialect& dialect, const text::Json& request, const text::Json& message);

// Renders, constrains and parses calls with every kind of value, with each kind of vocabulary and split into tokens in
// several ways. What goes wrong is a test failure. Returns the description of the syntax, or why tools are refused.
StatusOr<std::string> CheckTemplate(const std::string& source);

}  // namespace caravan::test
