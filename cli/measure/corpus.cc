#include "cli/measure/corpus.h"

#include <algorithm>

#include "base/files/file.h"
#include "cli/client/plain_text.h"
#include "coordinator/text/text_model.h"
#include "model/source.h"

namespace caravan::cli {
namespace {

constexpr int64_t kMaxTextBytes = 100'000'000;
constexpr int kDefaultWindow = 512, kMinWindow = 4, kMaxWindow = 1 << 20;

// A longer context is presumably set for serving, so it does not become the default window.
constexpr int kLongestContextAsWindow = 8192;

}  // namespace

void CorpusFlags::Declare(Options& options) {
  options.Add("-f,--file", "TEXT_FILE", file_, "The text, in UTF-8", Options::Kind::kRequired);
  options.AddInteger("--window", window_, kMinWindow, kMaxWindow,
                     "Tokens in each window (default: the context if it is set and at most 8192, or else 512)");
  options.AddInteger("--chunks", max_windows_, 1, std::numeric_limits<int>::max(), "Use only this many windows");
}

StatusOr<std::string> CorpusFlags::Read() const {
  ASSIGN_OR_RETURN(std::string bytes, ReadWholeFile(file_, kMaxTextBytes));
  return RequiredText(file_, std::move(bytes));
}

StatusOr<std::vector<Window>> CorpusFlags::Cut(std::span<const TokenId> tokens, std::optional<TokenId> bos,
                                               std::optional<int> context) const {
  if (tokens.size() < kMinWindow) {
    return Invalid("{} has {} tokens, and at least {} are needed", file_, tokens.size(), kMinWindow);
  }
  const int default_length =
      context && *context <= kLongestContextAsWindow ? std::max(*context, kMinWindow) : kDefaultWindow;
  const size_t length = std::min<size_t>(window_.value_or(default_length), tokens.size());
  std::vector<Window> windows(std::min<size_t>(tokens.size() / length, max_windows_.value_or(tokens.size())));
  for (auto next = tokens.begin(); Window & window : windows) {
    window.assign(next, next + length);
    window.front() = bos.value_or(window.front());
    next += length;
  }
  return windows;
}

StatusOr<std::vector<Window>> CorpusFlags::WindowsFor(const config::ClusterConfig& config) const {
  ASSIGN_OR_RETURN(const std::string text, Read());
  ASSIGN_OR_RETURN(const model::TokenizerSource source, model::FetchTokenizer(config.model));
  ASSIGN_OR_RETURN(const text::TextModel model, text::LoadTextModel(source));
  const StatusOr<std::vector<TokenId>> tokens = model.tokenizer->Encode(text, {.add_bos = true});
  RETURN_IF_ERROR(At(config.model, tokens.status()));
  return Cut(*tokens, model.tokenizer->bos(), config.context);
}

}  // namespace caravan::cli
