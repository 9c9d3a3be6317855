// Reads a vocabulary from the tokenizer.ggml.* keys of a GGUF.
#include "coordinator/text/bpe/vocabulary.h"
#include "model/metadata.h"

namespace caravan::text {
namespace {

// Converters label the markers of reasoning and tool calls as control tokens, but those must stay in the output.
bool ShowsInOutput(std::string_view spelling) {
  return spelling.find("think") != std::string_view::npos || spelling.find("tool") != std::string_view::npos;
}

Status ReadTokens(const model::Metadata& gguf, Vocabulary& vocabulary) {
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

Status ReadBos(const model::Metadata& gguf, bool by_default, Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const bool add_bos, gguf.Bool("tokenizer.ggml.add_bos_token", by_default));
  if (!add_bos) return OkStatus();
  ASSIGN_OR_RETURN(vocabulary.bos, gguf.Integer("tokenizer.ggml.bos_token_id"));
  return OkStatus();
}

Status ReadSentencePiece(const model::Metadata& gguf, Vocabulary& vocabulary) {
  const auto found = gguf.values().find("tokenizer.ggml.scores");
  const auto* scores = found == gguf.values().end() ? nullptr : std::get_if<std::vector<double>>(&found->second);
  if (scores == nullptr || scores->size() != vocabulary.tokens.size()) {
    return Invalid("tokenizer.ggml.scores must have a number for each token");
  }
  for (size_t id = 0; id < scores->size(); ++id) vocabulary.tokens[id].rank = -static_cast<float>((*scores)[id]);
  vocabulary.by_rank = true;
  ASSIGN_OR_RETURN(const bool add_space, gguf.Bool("tokenizer.ggml.add_space_prefix", true));
  if (add_space) vocabulary.prefix_space = Vocabulary::PrefixSpace::kEverySegment;
  return ReadBos(gguf, /*by_default=*/true, vocabulary);
}

// llama.cpp's converter labels Granite 3 "refact", a pre-tokenizer that first isolates each digit. Granite's own
// tokenizer.json is plain GPT-2, which splits the whitespace before a digit differently.
StatusOr<std::string_view> PreTokenizerName(const model::Metadata& gguf) {
  ASSIGN_OR_RETURN(const std::string_view name, gguf.String("tokenizer.ggml.pre"));
  const std::string_view architecture = gguf.String("general.architecture").value_or("");
  return name == "refact" && (architecture == "granite" || architecture == "granitemoe") ? "gpt-2" : name;
}

Status ReadByteLevel(const model::Metadata& gguf, Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const std::string_view name, PreTokenizerName(gguf));
  const StatusOr<const PreTokenizer*> pre_tokenizer = FindPreTokenizer(name);
  RETURN_IF_ERROR(At("tokenizer.ggml.pre", pre_tokenizer.status()));
  (*pre_tokenizer)->ApplyTo(vocabulary);
  RETURN_IF_ERROR(ReadBos(gguf, (*pre_tokenizer)->add_bos, vocabulary));
  if (vocabulary.by_rank) return OkStatus();  // the file's merges say nothing that the ranks do not
  ASSIGN_OR_RETURN(const auto merges, gguf.Strings("tokenizer.ggml.merges"));
  for (const std::string& merge : merges) RETURN_IF_ERROR(AddMerge(merge, vocabulary));
  return OkStatus();
}

}  // namespace

StatusOr<Vocabulary> ReadGgufVocabulary(const model::Metadata& gguf) {
  ASSIGN_OR_RETURN(const std::string_view model, gguf.String("tokenizer.ggml.model"));
  if (model != "gpt2" && model != "llama") {
    return Invalid("tokenizer.ggml.model: '{:.64}' is not supported; gpt2 and llama are", model);
  }
  Vocabulary vocabulary{.sentence_piece = model == "llama"};
  RETURN_IF_ERROR(ReadTokens(gguf, vocabulary));
  RETURN_IF_ERROR(vocabulary.sentence_piece ? ReadSentencePiece(gguf, vocabulary) : ReadByteLevel(gguf, vocabulary));
  return vocabulary;
}

}  // namespace caravan::text
