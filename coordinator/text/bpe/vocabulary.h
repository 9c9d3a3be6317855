// One description of a byte-pair tokenizer, whichever file it came from.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/inference/types.h"
#include "base/status.h"
#include "model/metadata.h"

namespace caravan {

// Values of tokenizer.ggml.token_type.
enum GgufTokenType { kGgufNormal = 1, kGgufUnknown, kGgufControl, kGgufUserDefined, kGgufUnused, kGgufByte };

inline constexpr const char* kPreTokenizers[] = {"deepseek-v3", "gpt-2", "k2-horizon", "kimi-k2",
                                                 "llama-bpe",   "qwen2", "smollm"};

struct Vocabulary {
  enum class Kind {
    kOrdinary,  // made by merging
    kByte,      // SentencePiece's stand-in for one byte of a character that has no token
    kAdded,     // cut out of the text before it is split
    kSpecial,   // added, and left out of generated text
  };

  struct Token {
    std::string bytes;
    Kind kind = Kind::kOrdinary;
    float rank = 0;  // for `by_rank`
  };

  // Where SentencePiece puts a space. A stretch is the text between two added tokens.
  enum class Space { kNever, kEveryStretch, kEveryStretchWithout, kFirstStretchWithout };

  std::vector<Token> tokens;                                // by id
  std::vector<std::pair<std::string, std::string>> merges;  // the first is tried first
  std::vector<std::string> patterns;  // each cuts the pieces that the one before it made, around its matches
  std::optional<TokenId> bos;
  bool nfc = false;
  bool by_rank = false;         // in place of `merges`, any pair that spells a token joins, the lowest rank first
  bool whole_pieces = false;    // a piece that is a token is not merged
  bool cut_long_runs = false;   // as Moonshot's wrapper of tiktoken does
  bool sentence_piece = false;  // merging starts from characters and not bytes, and U+2581 is a space
  Space space = Space::kNever;
};

// Takes the splitting of the pre-tokenizer that GGUF calls `name`.
Status UsePreTokenizer(std::string_view name, Vocabulary& vocabulary);

// The pattern of Hugging Face's ByteLevel.
extern const char* const kGpt2Pattern;

// A token that a file spells in GPT-2's alphabet of a character for each byte, or else in SentencePiece's way.
Vocabulary::Token ReadSpelling(std::string_view spelling, bool sentence_piece);

// The other way, for an ordinary token.
std::string WriteSpelling(std::string_view bytes, bool sentence_piece);

std::string WithPlainSpaces(std::string_view text);

// "LEFT RIGHT", in the same spelling.
Status AddMerge(std::string_view pair, Vocabulary& vocabulary);

StatusOr<Vocabulary> ReadGgufVocabulary(const Metadata& gguf);
StatusOr<Vocabulary> ReadTokenizerJson(std::string_view text);

// The keys that ReadGgufVocabulary reads, with unused tokens up to `size`.
StatusOr<Metadata::Values> WriteGgufVocabulary(const Vocabulary& vocabulary, int size);

// `config` is tokenizer_config.json, which names the control tokens. They fill the ids below `size`, if it is known.
StatusOr<Vocabulary> ReadTiktoken(std::string_view text, const Metadata& config, std::optional<int64_t> size);

}  // namespace caravan
