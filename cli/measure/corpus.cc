#include "cli/measure/corpus.h"

#include <algorithm>

#include "base/files/file.h"
#include "cli/client/plain_text.h"
#include "coordinator/text/text_model.h"
#include "model/source.h"

namespace caravan {
namespace {

constexpr int64_t kMaxTextBytes = 100'000'000;
constexpr int kUsualWindow = 512, kLeastWindow = 4, kMostWindow = 1 << 20;

// A longer context is a cluster's setting for serving, and no wish for windows of that length.
constexpr int kLongestContextAsWindow = 8192;

}  // namespace

void CorpusFlags::Declare(Options& options) {
  options.Add("-f,--file", "TEXT_FILE", file_, "The text, in UTF-8", Options::Kind::kRequired);
  options.AddInteger("--window", window_, kLeastWindow, kMostWindow,
                     "Tokens in each window (default: the context if it is set and at most 8192, or else 512)");
  options.AddInteger("--chunks", most_windows_, 1, std::numeric_limits<int>::max(), "Use only this many windows");
}

StatusOr<std::string> CorpusFlags::Read() const {
  ASSIGN_OR_RETURN(std::string bytes, ReadWholeFile(file_, kMaxTextBytes));
  return RequiredText(file_, std::move(bytes));
}

StatusOr<std::vector<Window>> CorpusFlags::Cut(std::span<const TokenId> tokens, std::optional<TokenId> bos,
                                               std::optional<int> context) const {
  if (tokens.size() < kLeastWindow) {
    return Invalid("{} has {} tokens, and at least {} are needed", file_, tokens.size(), kLeastWindow);
  }
  const int usual = context && *context <= kLongestContextAsWindow ? std::max(*context, kLeastWindow) : kUsualWindow;
  const size_t length = std::min<size_t>(window_.value_or(usual), tokens.size());
  std::vector<Window> windows(std::min<size_t>(tokens.size() / length, most_windows_.value_or(tokens.size())));
  for (auto next = tokens.begin(); Window & window : windows) {
    window.assign(next, next + length);
    window.front() = bos.value_or(window.front());
    next += length;
  }
  return windows;
}

StatusOr<std::vector<Window>> CorpusFlags::WindowsFor(const ClusterConfig& config) const {
  ASSIGN_OR_RETURN(const std::string text, Read());
  ASSIGN_OR_RETURN(const TokenizerSource source, FetchTokenizer(config.model));
  ASSIGN_OR_RETURN(const TextModel model, LoadTextModel(source));
  const StatusOr<std::vector<TokenId>> tokens = model.tokenizer->Encode(text, {.add_bos = true});
  RETURN_IF_ERROR(At(config.model, tokens.status()));
  return Cut(*tokens, model.tokenizer->bos(), config.context);
}

}  // namespace caravan
