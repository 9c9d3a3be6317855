// Writes a vocabulary as the tokenizer.ggml.* keys of a GGUF.
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "coordinator/text/bpe/splitter.h"
#include "coordinator/text/bpe/vocabulary.h"

namespace caravan::text {
namespace {

using Kind = Vocabulary::Kind;

// One regex can be written in many ways, so patterns are compared by how they split a sample text. The sample has every
// sequence of three kinds of character.
StatusOr<std::vector<std::string_view>> SplitSample(const std::vector<std::string>& patterns) {
  static const std::string sample = [] {
    constexpr const char* kKinds[] = {"a",  "B", "é",  "\u0301", "\u200D", "漢", "あ", "1", "2345",  "'s",
                                      "'T", " ", "\t", "\n",     "\r",     ".",  "/",  "$", "\u00A0"};
    std::string text;
    for (const char* first : kKinds) {
      for (const char* second : kKinds) {
        for (const char* third : kKinds) text.append(first).append(second).append(third);
      }
    }
    return text;
  }();
  ASSIGN_OR_RETURN(const Splitter splitter, Splitter::Compile(patterns));
  std::vector<std::string_view> pieces;
  RETURN_IF_ERROR(splitter.Split(sample, pieces));
  return pieces;
}

StatusOr<std::string> NamePreTokenizer(const Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const auto pieces, SplitSample(vocabulary.patterns));
  for (const PreTokenizer& known : PreTokenizers()) {
    if (known.nfc != vocabulary.nfc || known.ignore_merges != vocabulary.ignore_merges) continue;
    ASSIGN_OR_RETURN(const auto known_pieces, SplitSample(known.patterns));
    if (known_pieces == pieces) return std::string(known.names[0]);
  }
  return Invalid("its tokenizer splits text like none of the GGUF pre-tokenizers that Caravan knows");
}

// A vocabulary that merges by rank has no list of merges. Its equivalent lists every pair of tokens that spells a
// third, in the order of the third's rank.
std::vector<std::string> Merges(const Vocabulary& vocabulary) {
  std::vector<std::string> merges;
  const auto add = [&](std::string_view left, std::string_view right) {
    merges.push_back(WriteSpelling(left, false) + " " + WriteSpelling(right, false));
  };
  for (const auto& [left, right] : vocabulary.merges) add(left, right);
  if (!vocabulary.by_rank) return merges;
  absl::flat_hash_set<std::string_view> known;
  for (const Vocabulary::Token& token : vocabulary.tokens) {
    if (token.kind == Kind::kOrdinary) known.insert(token.bytes);
  }
  for (const Vocabulary::Token& token : vocabulary.tokens) {
    const std::string_view bytes = token.bytes;
    for (size_t cut = 1; token.kind == Kind::kOrdinary && cut < bytes.size(); ++cut) {
      if (known.contains(bytes.substr(0, cut)) && known.contains(bytes.substr(cut)))
        add(bytes.substr(0, cut), bytes.substr(cut));
    }
  }
  return merges;
}

// The higher a token's score, the earlier it is merged.
std::vector<double> Scores(const Vocabulary& vocabulary, int size) {
  absl::flat_hash_map<std::string, double> ranks;
  for (const auto& [left, right] : vocabulary.merges) ranks.try_emplace(left + right, ranks.size());
  std::vector<double> scores(size, -static_cast<double>(ranks.size()));
  for (size_t id = 0; id < std::min(scores.size(), vocabulary.tokens.size()); ++id) {
    const auto rank = ranks.find(vocabulary.tokens[id].bytes);
    if (rank != ranks.end()) scores[id] = -rank->second;
    if (vocabulary.by_rank) scores[id] = -vocabulary.tokens[id].rank;
  }
  return scores;
}

// Qwen's fill-in-the-middle tokens are not special in its tokenizer.json, but llama.cpp warns unless they are control
// tokens.
bool IsFimToken(std::string_view spelling) {
  return spelling.starts_with("<|fim_") || spelling == "<|repo_name|>" || spelling == "<|file_sep|>";
}

std::pair<std::string, GgufTokenType> SpellingAndType(const Vocabulary& vocabulary, size_t id) {
  if (id >= vocabulary.tokens.size() || vocabulary.tokens[id].bytes.empty())
    return {fmt::format("[PAD{}]", id), kGgufUnused};
  const auto& [bytes, kind, rank] = vocabulary.tokens[id];
  if (kind == Kind::kOrdinary) return {WriteSpelling(bytes, vocabulary.sentence_piece), kGgufNormal};
  if (kind == Kind::kByte) return {fmt::format("<0x{:02X}>", static_cast<unsigned char>(bytes[0])), kGgufByte};
  return {bytes, kind == Kind::kSpecial || IsFimToken(bytes) ? kGgufControl : kGgufUserDefined};
}

}  // namespace

StatusOr<model::Metadata::Values> WriteGgufVocabulary(const Vocabulary& vocabulary, int size) {
  std::vector<std::string> spellings(size);
  std::vector<int64_t> types(size);
  for (int id = 0; id < size; ++id) std::tie(spellings[id], types[id]) = SpellingAndType(vocabulary, id);
  model::Metadata::Values keys;
  keys["tokenizer.ggml.model"] = std::string(vocabulary.sentence_piece ? "llama" : "gpt2");
  keys["tokenizer.ggml.tokens"] = std::move(spellings);
  keys["tokenizer.ggml.token_type"] = std::move(types);
  keys["tokenizer.ggml.add_bos_token"] = vocabulary.bos.has_value();
  if (vocabulary.bos) keys["tokenizer.ggml.bos_token_id"] = int64_t{*vocabulary.bos};
  if (vocabulary.sentence_piece) {
    keys["tokenizer.ggml.pre"] = std::string("default");
    keys["tokenizer.ggml.scores"] = Scores(vocabulary, size);
    keys["tokenizer.ggml.add_space_prefix"] = vocabulary.prefix_space != Vocabulary::PrefixSpace::kNever;
  } else {
    ASSIGN_OR_RETURN(keys["tokenizer.ggml.pre"], NamePreTokenizer(vocabulary));
    keys["tokenizer.ggml.merges"] = Merges(vocabulary);
  }
  return keys;
}

}  // namespace caravan::text
