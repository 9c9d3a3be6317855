// Text models for tests: small made-up ones, and those of the reference data.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/json.h"
#include "coordinator/text/text_model.h"
#include "model/metadata.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan::test {

using Tokens = std::vector<TokenId>;

// In GPT-2's alphabet.
std::string Spelled(std::string_view bytes);

// A GGUF's settings. Token n is byte n; `words` follow from 256, and then `controls`.
model::Metadata::Values ByteVocabulary(const std::vector<std::string>& words = {},
                                       const std::vector<std::string>& controls = {},
                                       const std::string& chat_template = "");

StatusOr<text::TextModel> FromGguf(model::Metadata::Values values);

text::TextModel ByteKimiK3();

// The prompt of a chat completion request.
StatusOr<text::ChatPrompt> RenderChat(const text::TextModel& model, const text::Json& request);
StatusOr<Tokens> TokenizeChat(const text::TextModel& model, const text::Json& request);

text::TextModel ReferenceModel(std::string_view relative);

// A JSON array, or one object a line.
std::vector<text::Json> ReferenceCases(std::string_view relative);

}  // namespace caravan::test
