// A description of a BPE tokenizer, and its readers for each kind of file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/inference/types.h"
#include "base/status.h"
#include "model/metadata.h"

namespace caravan::text {

// Values of tokenizer.ggml.token_type.
enum GgufTokenType { kGgufNormal = 1, kGgufUnknown, kGgufControl, kGgufUserDefined, kGgufUnused, kGgufByte };

struct Vocabulary {
  enum class Kind {
    kOrdinary,  // made by merging
    kByte,      // SentencePiece's byte fallback, for a character that has no token
    kAdded,     // matched in the text before pre-tokenization
    kSpecial,   // an added token that is left out of generated text
  };

  struct Token {
    std::string bytes;
    Kind kind = Kind::kOrdinary;
    float rank = 0;  // for `by_rank`
  };

  // Where SentencePiece prepends a space. A segment is the text between two added tokens.
  enum class PrefixSpace { kNever, kEverySegment, kEverySegmentIfMissing, kFirstSegmentIfMissing };

  std::vector<Token> tokens;                                // by id
  std::vector<std::pair<std::string, std::string>> merges;  // in order of priority
  std::vector<std::string> patterns;  // regexes applied in turn, each splitting every piece around its matches
  std::optional<TokenId> bos;
  bool nfc = false;
  bool by_rank = false;         // `merges` is unused: any pair that spells a token merges, the lowest rank first
  bool ignore_merges = false;   // a piece that is itself a token becomes that token, without any merging
  bool cut_long_runs = false;   // long texts are first cut at LongRunCuts
  bool sentence_piece = false;  // merging starts from characters and not bytes, and U+2581 is a space
  PrefixSpace prefix_space = PrefixSpace::kNever;
};

// The settings that a name in tokenizer.ggml.pre stands for. A GGUF stores only the name.
struct PreTokenizer {
  void ApplyTo(Vocabulary& vocabulary) const;

  std::vector<std::string_view> names;  // the first is the one that Caravan writes
  std::vector<std::string> patterns;
  bool nfc = false;
  bool ignore_merges = false;
  bool add_bos = false;   // the default for a GGUF without tokenizer.ggml.add_bos_token
  bool tiktoken = false;  // as Moonshot runs it, with `by_rank` and `cut_long_runs`
};

std::span<const PreTokenizer> PreTokenizers();
StatusOr<const PreTokenizer*> FindPreTokenizer(std::string_view name);

// The pattern of Hugging Face's ByteLevel pre-tokenizer.
extern const char* const kGpt2Pattern;

// Decodes a token as a file spells it: in GPT-2's byte-level alphabet, or with SentencePiece's U+2581 and <0xNN>.
Vocabulary::Token ReadSpelling(std::string_view spelling, bool sentence_piece);

// The inverse of ReadSpelling, for an ordinary token.
std::string WriteSpelling(std::string_view bytes, bool sentence_piece);

// Replaces each U+2581, which is SentencePiece's space, with a space.
std::string WithPlainSpaces(std::string_view text);

// Adds the merge that a file writes as "LEFT RIGHT", where each half is a token's spelling.
Status AddMerge(std::string_view pair, Vocabulary& vocabulary);

StatusOr<Vocabulary> ReadGgufVocabulary(const model::Metadata& gguf);
StatusOr<Vocabulary> ReadTokenizerJson(std::string_view text);

// Returns the keys that ReadGgufVocabulary reads. The vocabulary is padded to `size` with unused tokens.
StatusOr<model::Metadata::Values> WriteGgufVocabulary(const Vocabulary& vocabulary, int size);

// `config` is tokenizer_config.json, which names the control tokens. Reserved tokens fill the other ids
// after the ordinary ones, up to the model's vocabulary `size` if that is known.
StatusOr<Vocabulary> ReadTiktoken(std::string_view text, const model::Metadata& config, std::optional<int64_t> size);

}  // namespace caravan::text
