#include "coordinator/text/tokenizer.h"

#include <algorithm>

#include "coordinator/text/utf8.h"

namespace caravan::text {

StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text, EncodeOptions options) const {
  const auto mark = options.control_tokens ? MarkedText::Trusted : MarkedText::Plain;
  ASSIGN_OR_RETURN(std::vector<TokenId> tokens, EncodeMarked(mark(std::string(text))));
  if (const std::optional<TokenId> first = bos(); first && options.add_bos) tokens.insert(tokens.begin(), *first);
  return tokens;
}

StatusOr<std::string> Tokenizer::Decode(std::span<const TokenId> tokens) const {
  std::string bytes;
  for (const TokenId token : tokens) {
    if (token < 0 || token >= size()) return Invalid("there is no token {}; ids run from 0 to {}", token, size() - 1);
    bytes += Bytes(token);
  }
  if (AddsSpace() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return RepairUtf8(bytes);
}

bool Tokenizer::IsControl(TokenId token) const {
  if (IsSpecial(token)) return true;
  const std::string spelling = Bytes(token);
  return LooksLikeMarkup(spelling) && FindControl(spelling) == token;
}

std::optional<TokenId> Tokenizer::MatchControl(std::string_view text) const {
  constexpr size_t kMaxControlTokenBytes = 64;
  for (size_t size = std::min(text.size(), kMaxControlTokenBytes); size > 0; --size) {
    const std::optional<TokenId> token = FindControl(text.substr(0, size));
    if (token && IsControl(*token)) return token;
  }
  return std::nullopt;
}

bool LooksLikeMarkup(std::string_view spelling) {
  // DeepSeek's tokens have a full-width bar.
  return spelling.find_first_of("<[|") != std::string_view::npos || spelling.find("｜") != std::string_view::npos;
}

}  // namespace caravan::text
