#include "tests/coordinator/text/text_support.h"

#include <sstream>

#include "coordinator/text/chat/chat_request.h"
#include "coordinator/text/utf8.h"
#include "model/checkpoint.h"

namespace caravan::test {

using namespace model;
using namespace text;

std::string Spelled(std::string_view bytes) {
  std::string spelling;
  for (const char given : bytes) {
    const char32_t byte = static_cast<unsigned char>(given);
    spelling += ToUtf8(byte <= 32 ? 256 + byte : byte >= 127 && byte <= 160 ? 162 + byte : byte == 173 ? 323 : byte);
  }
  return spelling;
}

Metadata::Values ByteVocabulary(const std::vector<std::string>& words, const std::vector<std::string>& controls,
                                const std::string& chat_template) {
  std::vector<std::string> tokens;
  tokens.reserve(256 + words.size() + controls.size());
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(Spelled(std::string(1, static_cast<char>(byte))));
  for (const std::string& word : words) tokens.push_back(Spelled(word));
  std::vector<int64_t> types(tokens.size(), 1);
  tokens.insert(tokens.end(), controls.begin(), controls.end());
  types.resize(tokens.size(), 3);
  return {{"tokenizer.ggml.model", "gpt2"},
          {"tokenizer.ggml.pre", "kimi-k2"},
          {"tokenizer.ggml.tokens", tokens},
          {"tokenizer.ggml.token_type", types},
          {"tokenizer.chat_template", chat_template}};
}

StatusOr<TextModel> FromGguf(Metadata::Values values) {
  return LoadTextModel(TokenizerSource{"made-up.gguf", std::make_shared<const Metadata>(std::move(values))});
}

TextModel ByteKimiK3() {
  return Must(FromGguf(ByteVocabulary({}, {"<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"})));
}

StatusOr<ChatPrompt> RenderChat(const TextModel& model, const Json& request) {
  ASSIGN_OR_RETURN(const Conversation conversation, ReadChatRequest(request));
  return model.chat->Render(conversation);
}

StatusOr<Tokens> TokenizeChat(const TextModel& model, const Json& request) {
  ASSIGN_OR_RETURN(const Conversation conversation, ReadChatRequest(request));
  return model.chat->Tokenize(conversation);
}

TextModel ReferenceModel(std::string_view relative) { return Must(LoadTextModel(ReferencePath(relative))); }

std::vector<Json> ReferenceCases(std::string_view relative) {
  const std::string text = ReadFile(ReferencePath(relative));
  if (text.starts_with('[')) return ElementsOf(Json::parse(text));
  std::vector<Json> cases;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) cases.push_back(Json::parse(line));
  return cases;
}

}  // namespace caravan::test
