#include "coordinator/text/bpe/vocabulary.h"
#include "model/metadata.h"

namespace caravan {
namespace {

// Converters make control tokens of the markers of reasoning and tool calls, which belong in the output.
bool ShowsInOutput(std::string_view spelling) {
  return spelling.find("think") != std::string_view::npos || spelling.find("tool") != std::string_view::npos;
}

Status ReadTokens(const Metadata& gguf, Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const auto spellings, gguf.Strings("tokenizer.ggml.tokens"));
  ASSIGN_OR_RETURN(const auto types, gguf.Integers("tokenizer.ggml.token_type"));
  if (types.size() != spellings.size()) {
    return Invalid("tokenizer.ggml.token_type has {} entries for {} tokens", types.size(), spellings.size());
  }
  vocabulary.tokens.reserve(spellings.size());
  for (size_t id = 0; id < spellings.size(); ++id) {
    const std::string& spelling = spellings[id];
    if (types[id] == kGgufUserDefined || (types[id] == kGgufControl && ShowsInOutput(spelling))) {
      vocabulary.tokens.push_back({spelling, Vocabulary::Kind::kAdded});
    } else if (types[id] == kGgufControl || types[id] == kGgufUnknown) {
      vocabulary.tokens.push_back({spelling, Vocabulary::Kind::kSpecial});
    } else {
      vocabulary.tokens.push_back(ReadSpelling(types[id] == kGgufUnused ? "" : spelling, vocabulary.sentence_piece));
      vocabulary.tokens.back().rank = static_cast<float>(id);
    }
  }
  return OkStatus();
}

Status ReadSentencePiece(const Metadata& gguf, Vocabulary& vocabulary) {
  const auto found = gguf.values().find("tokenizer.ggml.scores");
  const auto* scores = found == gguf.values().end() ? nullptr : std::get_if<std::vector<double>>(&found->second);
  if (scores == nullptr || scores->size() != vocabulary.tokens.size()) {
    return Invalid("tokenizer.ggml.scores must have a number for each token");
  }
  for (size_t id = 0; id < scores->size(); ++id) vocabulary.tokens[id].rank = -static_cast<float>((*scores)[id]);
  vocabulary.by_rank = true;
  ASSIGN_OR_RETURN(const bool add_space, gguf.Bool("tokenizer.ggml.add_space_prefix", true));
  if (add_space) vocabulary.space = Vocabulary::Space::kEveryStretch;
  return OkStatus();
}

Status ReadByteLevel(const Metadata& gguf, Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const std::string_view name, gguf.String("tokenizer.ggml.pre"));
  RETURN_IF_ERROR(At("tokenizer.ggml.pre", UsePreTokenizer(name, vocabulary)));
  if (vocabulary.by_rank) return OkStatus();  // the file's merges are only derived from the ids
  ASSIGN_OR_RETURN(const auto merges, gguf.Strings("tokenizer.ggml.merges"));
  for (const std::string& merge : merges) RETURN_IF_ERROR(AddMerge(merge, vocabulary));
  return OkStatus();
}

}  // namespace

StatusOr<Vocabulary> ReadGgufVocabulary(const Metadata& gguf) {
  ASSIGN_OR_RETURN(const std::string_view model, gguf.String("tokenizer.ggml.model"));
  if (model != "gpt2" && model != "llama") {
    return Invalid("tokenizer.ggml.model: '{:.64}' is not supported; gpt2 and llama are", model);
  }
  Vocabulary vocabulary{.sentence_piece = model == "llama"};
  RETURN_IF_ERROR(ReadTokens(gguf, vocabulary));
  RETURN_IF_ERROR(vocabulary.sentence_piece ? ReadSentencePiece(gguf, vocabulary) : ReadByteLevel(gguf, vocabulary));

  ASSIGN_OR_RETURN(const std::string_view pre, gguf.String("tokenizer.ggml.pre", ""));
  const bool usually = vocabulary.sentence_piece || pre.starts_with("llama") || pre == "k2-horizon";
  ASSIGN_OR_RETURN(const bool add_bos, gguf.Bool("tokenizer.ggml.add_bos_token", usually));
  if (add_bos) {
    ASSIGN_OR_RETURN(vocabulary.bos, gguf.Integer("tokenizer.ggml.bos_token_id"));
  }
  return vocabulary;
}

}  // namespace caravan
