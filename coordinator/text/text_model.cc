#include "coordinator/text/text_model.h"

#include <algorithm>
#include <limits>
#include <set>

#include "coordinator/text/bpe/bpe_tokenizer.h"
#include "coordinator/text/chat/kimi_k3.h"
#include "coordinator/text/chat/template_format.h"
#include "coordinator/text/text_files.h"
#include "model/checkpoint.h"

namespace caravan {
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

}  // namespace

StatusOr<TextModel> LoadTextModel(const TokenizerSource& source) {
  ASSIGN_OR_RETURN(TextFiles files, ReadTextFiles(source));
  StatusOr<std::unique_ptr<const Tokenizer>> loaded = NewTokenizer(files);
  if (!loaded.ok()) return At(source.path.string() + ": its tokenizer", loaded.status());
  TextModel model{.tokenizer = *std::move(loaded)};
  const Tokenizer& tokenizer = *model.tokenizer;
  model.stop_tokens = StopTokens(files, tokenizer);

  // A family is known by its control tokens, which are the same in every kind of file.
  const std::optional<KimiK3Markers> kimi_k3 = KimiK3Markers::Of(tokenizer);
  const bool kimi_k2 = tokenizer.FindControl("<|im_middle|>").has_value();
  const bool k2_horizon = tokenizer.FindControl("<|ifm|im_start|>").has_value();
  const int64_t rows = files.embedding_rows.value_or(tokenizer.size());
  const ModelTokens tokens = {tokenizer, static_cast<int>(std::clamp<int64_t>(rows, 1, kMaxTokenId)),
                              model.stop_tokens};
  model.chat = kimi_k3 ? NewKimiK3Format(tokens, *kimi_k3)
                       : NewTemplateFormat(tokens, {files.chat_template, files.named_tokens, kimi_k2});

  if (kimi_k3) model.efforts = {"low", "high", "max"};
  if (k2_horizon) model.efforts = {"low", "medium", "high"};

  // These publishers give their advice in prose only.
  if (kimi_k2 || kimi_k3 || k2_horizon) model.sampling.top_p = model.reasoning_sampling.top_p = 0.95F;
  if (kimi_k2) model.sampling.temperature = 0.6F;
  ApplyDeclaredSampling(files, model.sampling);
  ApplyDeclaredSampling(files, model.reasoning_sampling);
  return model;
}

StatusOr<TextModel> LoadTextModel(const std::filesystem::path& checkpoint) {
  ASSIGN_OR_RETURN(const TokenizerSource source, FindTokenizerSource(checkpoint));
  return LoadTextModel(source);
}

}  // namespace caravan
