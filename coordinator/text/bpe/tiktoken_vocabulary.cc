#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "coordinator/text/bpe/vocabulary.h"
#include "model/metadata.h"

namespace caravan::text {
namespace {

constexpr int64_t kReservedTokens = 256;

// A file that was cut short would give the control tokens the wrong ids.
Status CheckControlIds(const model::Metadata& config, int64_t ordinary) {
  constexpr std::string_view kPrefix = "added_tokens_decoder.";
  for (const auto& entry : config.values()) {
    const std::string& key = entry.first;
    int64_t id = 0;
    if (key.starts_with(kPrefix) &&
        absl::SimpleAtoi(key.substr(kPrefix.size(), key.find('.', kPrefix.size()) - kPrefix.size()), &id) &&
        (id < ordinary || id >= ordinary + kReservedTokens)) {
      return Invalid("its {} tokens do not go with control token {} of tokenizer_config.json; download both again",
                     ordinary, id);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Vocabulary> ReadTiktoken(std::string_view text, const model::Metadata& config, std::optional<int64_t> size) {
  Vocabulary vocabulary;
  ASSIGN_OR_RETURN(const PreTokenizer* kimi, FindPreTokenizer("kimi-k2"));
  kimi->ApplyTo(vocabulary);
  for (const absl::string_view line :
       absl::StrSplit(absl::string_view(text.data(), text.size()), '\n', absl::SkipWhitespace())) {
    const size_t id = vocabulary.tokens.size();
    const size_t space = std::min(line.find(' '), line.size());
    Vocabulary::Token& token = vocabulary.tokens.emplace_back(Vocabulary::Token{.rank = static_cast<float>(id)});
    size_t rank = 0;
    if (!absl::Base64Unescape(line.substr(0, space), &token.bytes) || !absl::SimpleAtoi(line.substr(space), &rank) ||
        rank != id) {
      return Invalid("line {} is not a token in base64 and the rank {}; download the file again", id + 1, id);
    }
  }
  const auto ordinary = static_cast<int64_t>(vocabulary.tokens.size());
  RETURN_IF_ERROR(CheckControlIds(config, ordinary));

  const int64_t end = std::min(ordinary + kReservedTokens, size.value_or(ordinary + kReservedTokens));
  for (int64_t id = ordinary; id < end; ++id) {
    const std::string key = fmt::format("added_tokens_decoder.{}.", id);
    const std::string reserved = fmt::format("<|reserved_token_{}|>", id);
    ASSIGN_OR_RETURN(const std::string_view spelling, config.String(key + "content", reserved));
    ASSIGN_OR_RETURN(const bool special, config.Bool(key + "special", true));
    vocabulary.tokens.push_back(
        {std::string(spelling), special ? Vocabulary::Kind::kSpecial : Vocabulary::Kind::kAdded});
  }
  return vocabulary;
}

}  // namespace caravan::text
