#include "coordinator/http/reply_json.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <random>

#include "coordinator/text/json.h"
#include "coordinator/text/utf8.h"

namespace caravan::http {
namespace {

constexpr std::string_view kPackedPrefix = "caravan.1.";  // versioned, since clients store these strings

text::Json LogprobJson(const text::Tokenizer& tokenizer, TokenId token, float logprob) {
  const std::string bytes = tokenizer.Bytes(token);
  return {{"token", SpellToken(bytes)},
          {"logprob", FiniteLogprob(logprob)},
          {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
}

}  // namespace

std::string NewId(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

text::Json OrNull(const std::string& text) { return text.empty() ? text::Json() : text::Json(text); }

std::string TypedEvent(const text::Json& data) {
  return fmt::format("event: {}\ndata: {}\n\n", text::StringOf(text::Member(data, "type")), text::Serialize(data));
}

std::string SpellToken(const std::string& bytes) {
  if (text::CheckUtf8(bytes).ok()) return bytes;
  std::string spelling = "bytes:";
  for (const unsigned char byte : bytes) spelling += fmt::format("\\x{:02x}", byte);
  return spelling;
}

float FiniteLogprob(float logprob) { return std::max(logprob, -9999.0F); }

text::Json LogprobsJson(const text::Tokenizer& tokenizer, std::span<const ScoredToken> tokens) {
  text::Json list = text::Json::array();
  for (const ScoredToken& token : tokens) {
    text::Json& top = list.emplace_back(LogprobJson(tokenizer, token.token, token.logprob))["top_logprobs"] =
        text::Json::array();
    for (const TokenLogprob& other : token.top) top.push_back(LogprobJson(tokenizer, other.token, other.logprob));
  }
  return list;
}

std::string PackReasoning(const std::string& reasoning) {
  return fmt::format("{}{}", kPackedPrefix, absl::Base64Escape(reasoning));
}

std::string UnpackReasoning(std::string_view packed) {
  if (!packed.starts_with(kPackedPrefix)) return "";
  packed.remove_prefix(kPackedPrefix.size());
  std::string reasoning;
  return absl::Base64Unescape({packed.data(), packed.size()}, &reasoning) ? text::RepairUtf8(reasoning) : "";
}

}  // namespace caravan::http
