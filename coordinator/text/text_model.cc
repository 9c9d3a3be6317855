#include "coordinator/text/text_model.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/files/text_file.h"
#include "coordinator/text/bpe/bpe_tokenizer.h"
#include "coordinator/text/chat/families.h"
#include "coordinator/text/chat/kimi_k3.h"
#include "coordinator/text/chat/template_format.h"
#include "coordinator/text/jinja/template.h"
#include "coordinator/text/text_files.h"
#include "model/checkpoint.h"

namespace caravan::text {
namespace {

constexpr int64_t kMaxTokenId = std::numeric_limits<TokenId>::max();

// Checkpoints often name only the end of a document or only the end of a turn, and models write both.
constexpr std::string_view kEndTokens[] = {
    "<|im_end|>",    "<|end_of_msg|>", "[EOS]",      "<|ifm|im_end|>",  "<|ifm|endoftext|>",
    "<|endoftext|>", "<|eot_id|>",     "<|eom_id|>", "<|end_of_text|>",
};

// For a checkpoint without a tokenizer.
class NumberedTokens final : public Tokenizer {
 public:
  explicit NumberedTokens(int size) : size_(size) {}

  StatusOr<std::vector<TokenId>> EncodeMarked(const MarkedText& /*text*/) const override {
    return Invalid(
        "this checkpoint has no tokenizer; send token ids to /v1/completions, or put its tokenizer.json or "
        "tiktoken.model in its folder");
  }
  std::string Bytes(TokenId token) const override { return fmt::format("token_id:{}", token); }
  bool IsSpecial(TokenId /*token*/) const override { return false; }
  std::optional<TokenId> FindControl(std::string_view /*spelling*/) const override { return std::nullopt; }
  std::optional<TokenId> bos() const override { return std::nullopt; }
  int size() const override { return size_; }

 private:
  int size_;
};

StatusOr<std::unique_ptr<const Tokenizer>> NewTokenizer(TextFiles& files) {
  if (files.vocabulary) return NewBpeTokenizer(*std::move(files.vocabulary));
  return std::make_unique<const NumberedTokens>(
      std::clamp<int64_t>(files.embedding_rows.value_or(kMaxTokenId), 1, kMaxTokenId));
}

std::vector<TokenId> StopTokens(const TextFiles& files, const Tokenizer& tokenizer) {
  std::set<int64_t> ids(files.end_tokens.begin(), files.end_tokens.end());
  for (const std::string_view spelling : kEndTokens) ids.insert(tokenizer.FindControl(spelling).value_or(-1));
  if (const auto eos = files.named_tokens.find("eos_token"); eos != files.named_tokens.end()) {
    ids.insert(tokenizer.FindControl(eos->second).value_or(-1));
  }
  return {ids.lower_bound(0), ids.lower_bound(tokenizer.size())};
}

// A value outside its range is ignored, as is the -1 that some files have for "no top-k".
void ApplyDeclaredSampling(const TextFiles& files, SamplingParams& sampling) {
  const auto apply = [](std::optional<double> value, double least, double most, auto& setting) {
    if (value && *value >= least && *value <= most) setting = static_cast<std::decay_t<decltype(setting)>>(*value);
  };
  apply(files.temperature, 0, 100, sampling.temperature);
  apply(files.top_k, 0, kMaxTokenId, sampling.top_k);
  apply(files.top_p, 1e-6, 1, sampling.top_p);
  apply(files.min_p, 0, 1, sampling.min_p);
  apply(files.repetition_penalty, 1e-2, 100, sampling.repetition_penalty);
}

// As in transformers, a checkpoint's `tool_use` template serves the requests that have tools.
std::string ChatTemplateOf(const TextFiles& files) {
  if (files.chat_template.empty()) return files.tool_use_template;
  if (files.tool_use_template.empty() || !jinja::Template::Parse(files.tool_use_template).ok())
    return files.chat_template;
  // Jinja drops the line break at the end of a template.
  const auto body = [](const std::string& source) {
    return source.substr(0, source.size() - (source.ends_with('\n') ? 1 : 0));
  };
  return "{% if not tools %}" + body(files.chat_template) + "{{ '' }}{% else %}" + body(files.tool_use_template) +
         "{{ '' }}{% endif %}";
}

// Any text parses as Jinja, so this renders a message to detect a wrong file. It tries again with a tool, for
// templates that require one.
Status CheckRendersMessages(const TextModel& model) {
  const std::string question = "Which caravan is this?";
  Conversation conversation = {.messages = {{.role = ChatRole::kUser, .content = {TextPart{question}}}}};
  if (!model.chat->Tokenize(conversation).ok()) conversation.tools = {{.name = "tool"}};
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, model.chat->Tokenize(conversation));
  ASSIGN_OR_RETURN(const std::string prompt, model.tokenizer->Decode(tokens));
  if (prompt.find(question) != std::string::npos) return OkStatus();
  return Invalid(
      "the chat_template leaves a user's message out of the prompt; it must be Jinja that renders `messages`");
}

}  // namespace

std::string TextModel::DescribeTools() const {
  const StatusOr<std::string> syntax = chat->DescribeCalls();
  return syntax.ok() ? *syntax : fmt::format("none: {}", Message(syntax.status()));
}

StatusOr<TextModel> LoadTextModel(const model::TokenizerSource& source, const std::string& chat_template) {
  ASSIGN_OR_RETURN(TextFiles files, ReadTextFiles(source));
  StatusOr<std::unique_ptr<const Tokenizer>> loaded = NewTokenizer(files);
  if (!loaded.ok()) return At(source.path.string() + ": its tokenizer", loaded.status());
  TextModel model{.tokenizer = *std::move(loaded)};
  const Tokenizer& tokenizer = *model.tokenizer;
  model.stop_tokens = StopTokens(files, tokenizer);

  const int64_t rows = files.embedding_rows.value_or(tokenizer.size());
  const ModelTokens tokens = {tokenizer, static_cast<int>(std::clamp<int64_t>(rows, 1, kMaxTokenId)),
                              model.stop_tokens};
  if (!chat_template.empty()) {
    model.chat = NewTemplateFormat(tokens, {chat_template, "the chat_template", files.named_tokens});
    RETURN_IF_ERROR(CheckRendersMessages(model));
  } else if (const std::optional<KimiK3Markers> kimi_k3 = KimiK3Markers::Of(tokenizer)) {
    model.chat = NewKimiK3Format(tokens, *kimi_k3);
  } else {
    model.chat =
        NewTemplateFormat(tokens, {ChatTemplateOf(files), "the checkpoint's chat template", files.named_tokens});
  }

  const ModelFamily& family = FindFamily(tokenizer);
  model.efforts = family.efforts;
  model.sampling = model.reasoning_sampling = family.sampling;
  model.sampling.temperature = family.temperature_without_reasoning.value_or(model.sampling.temperature);
  ApplyDeclaredSampling(files, model.sampling);
  ApplyDeclaredSampling(files, model.reasoning_sampling);
  return model;
}

StatusOr<TextModel> LoadTextModel(const std::filesystem::path& checkpoint) {
  ASSIGN_OR_RETURN(const model::TokenizerSource source, model::FindTokenizerSource(checkpoint));
  return LoadTextModel(source);
}

StatusOr<std::string> ReadChatTemplate(const std::filesystem::path& path) {
  constexpr int64_t kMaxTemplateBytes = 1'000'000;
  ASSIGN_OR_RETURN(std::string source, ReadTextFile(path, kMaxTemplateBytes));
  if (source.empty()) return Invalid("{} is empty", path.string());
  if (Json::accept(source)) {
    return Invalid("{} is JSON; save the template alone, as a Jinja file", path.string());
  }
  RETURN_IF_ERROR(At(path.string(), jinja::Template::Parse(source).status()));
  // Whitespace that an editor left after the last block or comment would otherwise end every prompt.
  const size_t end = source.find_last_not_of(" \t\r\n") + 1;
  const std::string_view trimmed = std::string_view(source).substr(0, end);
  if (trimmed.ends_with("%}") || trimmed.ends_with("#}")) source.resize(end);
  return source;
}

}  // namespace caravan::text
