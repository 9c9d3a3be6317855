#include "coordinator/text/bpe/vocabulary.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "coordinator/text/utf8.h"

namespace caravan::text {

const char* const kGpt2Pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

namespace {

constexpr std::string_view kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr std::string_view kSpaceRuns = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

std::string Llama3Pattern(std::string_view letter, std::string_view number,
                          std::string_view symbol = R"([^\s\p{L}\p{N}])") {
  return fmt::format(R"({}|[^\r\n\p{{L}}\p{{N}}]?{}+|{}| ?{}+[\r\n]*|{})", kContraction, letter, number, symbol,
                     kSpaceRuns);
}

// In this family of patterns, a capital letter that follows a small one begins a new word.
std::string Gpt4oPattern(std::string_view word_suffix, std::string_view number) {
  return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})", R"([^\r\n\p{L}\p{N}]?)",
                     R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])", word_suffix, number,
                     kSpaceRuns);
}

// The Han script is spelled out as tiktoken has it, since PCRE2's tables may be older. PCRE2 cannot subtract one class
// from another, so "these letters but not Han" is written as "neither Han nor any other category".
std::string KimiPattern() {
  const std::string recent_han = R"(\x{2B739}\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
  const std::string han = R"(\u2E80-\u2E99\u2E9B-\u2EF3\u2F00-\u2FD5\u3005\u3007\u3021-\u3029\u3038-\u303B)"
                          R"(\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFA6D\uFA70-\uFAD9\x{16FE2}\x{16FE3}\x{16FF0}\x{16FF1})"
                          R"(\x{20000}-\x{2A6DF}\x{2A700}-\x{2B738}\x{2B740}-\x{2B81D}\x{2B820}-\x{2CEA1})"
                          R"(\x{2CEB0}-\x{2EBE0}\x{2F800}-\x{2FA1D}\x{30000}-\x{3134A})" +
                          recent_han;
  const std::string neither = R"(\p{N}\p{P}\p{S}\p{Z}\p{C})" + han;
  const std::string upper = R"([^\p{Ll})" + neither + "]";
  const std::string lower = R"([^\p{Lu}\p{Lt})" + neither + "]";
  return fmt::format(R"([{0}]+|{1}{2}*{3}+{4}?|{1}{2}+{3}*{4}?|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}{5}]+[\r\n]*|{6})",
                     han, R"([^\r\n\p{L}\p{N}]?)", upper, lower, kContraction, recent_han, kSpaceRuns);
}

// GPT-2's byte-level alphabet gives each byte a character. A printable byte keeps its own code point, and the others
// take those from U+0100 on, in order.
constexpr auto kByteOfCodePoint = [] {
  std::array<int, 0x144> bytes{};
  bytes.fill(-1);
  for (int byte = 0, moved = 0x100; byte < 0x100; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : moved++] = byte;
  }
  return bytes;
}();

// A spelling that has a character outside the alphabet is returned unchanged.
std::string FromGpt2Alphabet(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size(); ++at) {
    size_t code_point = static_cast<unsigned char>(spelling[at]);
    if (code_point >= 0x80) {
      if ((code_point & 0xE0) != 0xC0 || ++at == spelling.size()) return std::string(spelling);
      code_point = (code_point & 0x1F) << 6 | (spelling[at] & 0x3F);
    }
    if (code_point >= kByteOfCodePoint.size() || kByteOfCodePoint[code_point] < 0) return std::string(spelling);
    bytes += static_cast<char>(kByteOfCodePoint[code_point]);
  }
  return bytes;
}

}  // namespace

std::span<const PreTokenizer> PreTokenizers() {
  static const std::string llama3 = Llama3Pattern(R"(\p{L})", R"(\p{N}{1,3})");
  static const std::string qwen2 = Llama3Pattern(R"(\p{L})", R"(\p{N})");
  static const std::vector<PreTokenizer> all = {
      {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm"},
       .patterns = {R"(\p{N}{1,3})", R"([\u4E00-\u9FA5\u3040-\u30FF]+)",
                    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" +
                        std::string(kSpaceRuns)}},
      {.names = {"gpt-2", "a.x-4.0", "exaone4", "gigachat", "granite-docling", "jais", "jina-de", "jina-es",
                 "jina-v1-en", "jina-v2-code", "jina-v2-de", "jina-v2-es", "mellum", "modern-bert", "mpt", "olmo",
                 "phi-2", "roberta-bpe", "trillion"},
       .patterns = {kGpt2Pattern}},
      {.names = {"smollm", "codeshell", "command-r", "exaone", "mellum2", "minerva-7b", "refact", "starcoder"},
       .patterns = {R"(\p{N})", kGpt2Pattern}},
      {.names = {"llama-bpe", "falcon-h1", "falcon3", "jina-v5-nano", "lfm2", "llama-v3", "llama3", "midm-2.0",
                 "pixtral"},
       .patterns = {llama3},
       .ignore_merges = true,
       .add_bos = true},
      {.names = {"glm4", "chatglm-bpe"}, .patterns = {llama3}, .ignore_merges = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {llama3}},
      {.names = {"qwen2", "deepseek-r1-qwen", "f2llmv2"}, .patterns = {qwen2}, .nfc = true},
      {.names = {"stablelm2", "grok-2", "hunyuan", "kormo", "megrez", "solar-open"}, .patterns = {qwen2}},
      {.names = {"qwen35"},
       .patterns = {Llama3Pattern(R"([\p{L}\p{M}])", R"(\p{N})", R"([^\s\p{L}\p{M}\p{N}])")},
       .nfc = true},
      {.names = {"gpt-4o", "kanana2", "llama4", "minimax-m2", "talkie"},
       .patterns = {Gpt4oPattern(fmt::format("{}?", kContraction), R"(\p{N}{1,3})")}},
      {.names = {"tekken"}, .patterns = {Gpt4oPattern("", R"(\p{N})")}, .ignore_merges = true, .add_bos = true},
      {.names = {"k2-horizon"},
       .patterns = {Llama3Pattern(R"([\p{L}\p{M}\u200C\u200D])", R"(\p{N}{1,3})")},
       .nfc = true,
       .add_bos = true},
      {.names = {"kimi-k2"}, .patterns = {KimiPattern()}, .ignore_merges = true, .tiktoken = true},
  };
  return all;
}

StatusOr<const PreTokenizer*> FindPreTokenizer(std::string_view name) {
  std::vector<std::string> usual_names;
  for (const PreTokenizer& pre_tokenizer : PreTokenizers()) {
    if (std::ranges::count(pre_tokenizer.names, name) > 0) return &pre_tokenizer;
    usual_names.emplace_back(pre_tokenizer.names[0]);
  }
  return Invalid("the pre-tokenizer '{:.64}' is not supported; these are, with their aliases: {}", name,
                 absl::StrJoin(usual_names, ", "));
}

void PreTokenizer::ApplyTo(Vocabulary& vocabulary) const {
  vocabulary.patterns = patterns;
  vocabulary.nfc = nfc;
  vocabulary.ignore_merges = ignore_merges;
  vocabulary.by_rank = vocabulary.cut_long_runs = tiktoken;
}

std::string WithPlainSpaces(std::string_view text) {
  return absl::StrReplaceAll({text.data(), text.size()}, {{"\u2581", " "}});
}

Vocabulary::Token ReadSpelling(std::string_view spelling, bool sentence_piece) {
  if (!sentence_piece) return {FromGpt2Alphabet(spelling)};
  if (unsigned char byte = 0; spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>') &&
                              std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5]) {
    return {std::string(1, static_cast<char>(byte)), Vocabulary::Kind::kByte};
  }
  return {WithPlainSpaces(spelling)};
}

std::string WriteSpelling(std::string_view bytes, bool sentence_piece) {
  if (sentence_piece) return absl::StrReplaceAll({bytes.data(), bytes.size()}, {{" ", "\u2581"}});
  static const auto letters = [] {
    std::array<std::string, 0x100> of_byte;
    for (char32_t code_point = 0; code_point < kByteOfCodePoint.size(); ++code_point) {
      if (kByteOfCodePoint[code_point] >= 0) of_byte[kByteOfCodePoint[code_point]] = ToUtf8(code_point);
    }
    return of_byte;
  }();
  std::string spelling;
  for (const char byte : bytes) spelling += letters[static_cast<unsigned char>(byte)];
  return spelling;
}

Status AddMerge(std::string_view pair, Vocabulary& vocabulary) {
  const size_t space = pair.find(' ', 1);
  if (space == std::string_view::npos) return Invalid("merge {} is not two tokens", vocabulary.merges.size());
  vocabulary.merges.emplace_back(ReadSpelling(pair.substr(0, space), vocabulary.sentence_piece).bytes,
                                 ReadSpelling(pair.substr(space + 1), vocabulary.sentence_piece).bytes);
  return OkStatus();
}

}  // namespace caravan::text
