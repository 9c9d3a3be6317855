#include "coordinator/text/text_files.h"

#include <algorithm>
#include <limits>

#include "base/files/text_file.h"
#include "coordinator/text/gguf_text.h"
#include "model/checkpoint.h"

namespace caravan::text {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxFileBytes = int64_t{1} << 28;
constexpr const char* kGgufToolUseTemplate = "tokenizer.chat_template.tool_use";

struct NamedToken {
  const char* variable;
  const char* gguf_key;
};

constexpr NamedToken kNamedTokens[] = {
    {"bos_token", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
};

struct SamplingSetting {
  std::optional<double> TextFiles::*field;
  const char* json_key;
  const char* gguf_key;
};

constexpr SamplingSetting kSamplingSettings[] = {
    {&TextFiles::temperature, "temperature", "general.sampling.temp"},
    {&TextFiles::top_k, "top_k", "general.sampling.top_k"},
    {&TextFiles::top_p, "top_p", "general.sampling.top_p"},
    {&TextFiles::min_p, "min_p", "general.sampling.min_p"},
    {&TextFiles::repetition_penalty, "repetition_penalty", "general.sampling.penalty_repeat"},
};

template <class T>
std::optional<T> IfGiven(const StatusOr<T>& value) {
  return value.ok() ? std::optional(*value) : std::nullopt;
}

template <class T>
StatusOr<T> From(const fs::path& path, StatusOr<T> result) {
  if (!result.ok()) return At(path.string(), result.status());
  return result;
}

// The key holds one id or a list of them.
void AddEndTokens(const model::Metadata& settings, std::string_view key, TextFiles& files) {
  if (const auto id = settings.Integer(key); id.ok()) files.end_tokens.push_back(*id);
  if (const auto ids = settings.Integers(key); ids.ok()) {
    files.end_tokens.insert(files.end_tokens.end(), ids->begin(), ids->end());
  }
}

StatusOr<TextFiles> ReadGguf(const model::Metadata& gguf) {
  TextFiles files;
  if (const std::string_view model = gguf.String("tokenizer.ggml.model").value_or("none");
      model != "none" && model != "no_vocab") {
    ASSIGN_OR_RETURN(Vocabulary vocabulary, ReadGgufVocabulary(gguf));
    for (const auto& [variable, key] : kNamedTokens) {
      const auto id = static_cast<size_t>(gguf.Integer(key).value_or(-1));
      if (id < vocabulary.tokens.size()) files.named_tokens[variable] = vocabulary.tokens[id].bytes;
    }
    files.vocabulary = std::move(vocabulary);
  }
  const std::string_view architecture = gguf.String("general.architecture").value_or("");
  files.embedding_rows = IfGiven(gguf.Integer(fmt::format("{}.vocab_size", architecture)));
  ASSIGN_OR_RETURN(files.chat_template, gguf.String("tokenizer.chat_template", ""));
  ASSIGN_OR_RETURN(files.tool_use_template, gguf.String(kGgufToolUseTemplate, ""));
  for (const char* end : {"eos", "eot", "eom"})
    AddEndTokens(gguf, fmt::format("tokenizer.ggml.{}_token_id", end), files);
  for (const SamplingSetting& setting : kSamplingSettings) files.*setting.field = IfGiven(gguf.Real(setting.gguf_key));
  return files;
}

// Returns nullopt if the file does not exist.
StatusOr<std::optional<std::string>> ReadIfPresent(const fs::path& path) {
  StatusOr<std::string> text = ReadTextFile(path, kMaxFileBytes);
  if (text.status().code() == StatusCode::kNotFound) return std::nullopt;
  RETURN_IF_ERROR(text.status());
  return *std::move(text);
}

StatusOr<model::Metadata> ReadSettings(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::optional<std::string> text, ReadIfPresent(path));
  return From(path, model::Metadata::FromJson(text.value_or("{}")));
}

// The setting is the default template, or a list of named ones.
std::string NamedTemplate(const model::Metadata& config, std::string_view name) {
  for (int i = 0; config.Has(fmt::format("chat_template.{}.name", i)); ++i) {
    if (config.String(fmt::format("chat_template.{}.name", i)).value_or("") == name) {
      return std::string(config.String(fmt::format("chat_template.{}.template", i)).value_or(""));
    }
  }
  return std::string(name == "default" ? config.String("chat_template").value_or("") : "");
}

// Each token is a string, or an object with a `content`. A token that an earlier file has named is kept.
void AddNamedTokens(const model::Metadata& settings, TextFiles& files) {
  for (const NamedToken& token : kNamedTokens) {
    const std::string key = fmt::format("{}{}", token.variable, settings.Has(token.variable) ? "" : ".content");
    if (const auto spelling = settings.String(key); spelling.ok())
      files.named_tokens.emplace(token.variable, *spelling);
  }
}

// tokenizer_config.json overrides what tokenizer.json says about BOS.
void ApplyBosSetting(const model::Metadata& config, std::string_view spelling, Vocabulary& vocabulary) {
  const std::optional<bool> add_bos = IfGiven(config.Bool("add_bos_token"));
  if (!add_bos) return;
  vocabulary.bos.reset();
  for (TokenId id = 0; *add_bos && std::cmp_less(id, vocabulary.tokens.size()); ++id) {
    const Vocabulary::Token& token = vocabulary.tokens[id];
    if (token.kind != Vocabulary::Kind::kOrdinary && token.bytes == spelling) vocabulary.bos = id;
  }
}

Status ReadVocabulary(const fs::path& folder, const model::Metadata& config, TextFiles& files) {
  const fs::path tiktoken = folder / "tiktoken.model";
  ASSIGN_OR_RETURN(std::optional<std::string> text, ReadIfPresent(tiktoken));
  if (text) {
    if (config.values().empty()) {
      return Invalid("{} needs tokenizer_config.json beside it, which names its control tokens", tiktoken.string());
    }
    ASSIGN_OR_RETURN(files.vocabulary, From(tiktoken, ReadTiktoken(*text, config, files.embedding_rows)));
    return OkStatus();
  }
  const fs::path json = folder / "tokenizer.json";
  ASSIGN_OR_RETURN(text, ReadIfPresent(json));
  if (!text) return OkStatus();
  ASSIGN_OR_RETURN(Vocabulary vocabulary, From(json, ReadTokenizerJson(*text)));
  if (const auto bos = files.named_tokens.find("bos_token"); bos != files.named_tokens.end()) {
    ApplyBosSetting(config, bos->second, vocabulary);
  }
  files.vocabulary = std::move(vocabulary);
  return OkStatus();
}

StatusOr<TextFiles> ReadFolder(const fs::path& folder) {
  ASSIGN_OR_RETURN(const model::Metadata model, ReadSettings(folder / "config.json"));
  ASSIGN_OR_RETURN(const model::Metadata generation, ReadSettings(folder / "generation_config.json"));
  ASSIGN_OR_RETURN(const model::Metadata tokenizer, ReadSettings(folder / "tokenizer_config.json"));
  ASSIGN_OR_RETURN(const model::Metadata special_tokens, ReadSettings(folder / "special_tokens_map.json"));
  ASSIGN_OR_RETURN(const std::optional<std::string> chat_template, ReadIfPresent(folder / "chat_template.jinja"));

  TextFiles files;
  files.chat_template = chat_template.value_or(NamedTemplate(tokenizer, "default"));
  files.tool_use_template = NamedTemplate(tokenizer, "tool_use");
  files.embedding_rows = IfGiven(model.Integer(model.Has("vocab_size") ? "vocab_size" : "text_config.vocab_size"));
  AddNamedTokens(tokenizer, files);
  AddNamedTokens(special_tokens, files);
  AddEndTokens(generation, "eos_token_id", files);
  AddEndTokens(model, "eos_token_id", files);
  AddEndTokens(model, "text_config.eos_token_id", files);
  for (const SamplingSetting& setting : kSamplingSettings) {
    files.*setting.field = IfGiven(generation.Real(setting.json_key));
  }
  RETURN_IF_ERROR(ReadVocabulary(folder, tokenizer, files));
  return files;
}

}  // namespace

StatusOr<TextFiles> ReadTextFiles(const model::TokenizerSource& source) {
  return source.gguf ? From(source.path, ReadGguf(*source.gguf)) : ReadFolder(source.path);
}

StatusOr<model::Metadata::Values> TextAsGgufKeys(const model::TokenizerSource& source, int embedding_rows) {
  ASSIGN_OR_RETURN(const TextFiles files, ReadTextFiles(source));
  if (!files.vocabulary) return model::Metadata::Values();
  ASSIGN_OR_RETURN(model::Metadata::Values keys,
                   From(source.path, WriteGgufVocabulary(*files.vocabulary, embedding_rows)));
  if (!files.chat_template.empty()) keys["tokenizer.chat_template"] = files.chat_template;
  if (!files.tool_use_template.empty()) keys[kGgufToolUseTemplate] = files.tool_use_template;

  const std::vector<Vocabulary::Token>& tokens = files.vocabulary->tokens;
  std::vector<int64_t> ends = files.end_tokens;
  for (const auto& [variable, key] : kNamedTokens) {
    const auto name = files.named_tokens.find(variable);
    const auto token = std::find_if(tokens.rbegin(), tokens.rend(), [&](const Vocabulary::Token& candidate) {
      return name != files.named_tokens.end() && candidate.bytes == name->second;
    });
    const int64_t id = tokens.rend() - token - 1;
    if (id < 0 || id >= embedding_rows) continue;
    variable == std::string_view("eos_token") ? void(ends.insert(ends.begin(), id)) : void(keys.emplace(key, id));
  }
  for (const char* end : {"eos", "eot", "eom"}) {
    std::erase_if(ends, [&](int64_t id) { return id < 0 || id >= embedding_rows; });
    if (ends.empty()) break;
    keys[fmt::format("tokenizer.ggml.{}_token_id", end)] = ends[0];
    std::erase(ends, int64_t{ends[0]});
  }
  for (const SamplingSetting& setting : kSamplingSettings) {
    const std::optional<double>& value = files.*setting.field;
    if (!value || *value < 0 || *value > std::numeric_limits<int32_t>::max()) continue;
    keys[setting.gguf_key] = setting.field == &TextFiles::top_k ? model::Metadata::Value(static_cast<int64_t>(*value))
                                                                : model::Metadata::Value(*value);
  }
  return keys;
}

}  // namespace caravan::text
