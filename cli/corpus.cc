#include "cli/corpus.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/file.h"
#include "base/interrupt.h"
#include "cli/local_cluster.h"
#include "coordinator/coordinator.h"
#include "coordinator/text/text_model.h"
#include "coordinator/text/utf8.h"
#include "model/source.h"

namespace caravan {
namespace {

constexpr int64_t kMaxTextBytes = 100'000'000;
constexpr int kUsualWindow = 512, kLeastWindow = 4, kMostWindow = 1 << 20;

// A longer context is a cluster's setting for serving, and no wish for windows of that length.
constexpr int kLongestContextAsWindow = 8192;

// Enough to keep a pipeline full. Rows of logits wait in memory until they are taken, so they get fewer.
constexpr int kWindowsInFlight = 8, kWindowsWithLogitsInFlight = 2;

// Carries updates from the engine's thread.
class Mailbox {
 public:
  struct Letter {
    int window;
    Update update;
  };

  void Post(Letter letter) {
    const std::lock_guard lock(mutex_);
    letters_.push_back(std::move(letter));
    posted_.notify_one();
  }

  // Waits a moment at most.
  std::deque<Letter> Collect() {
    std::unique_lock lock(mutex_);
    posted_.wait_for(lock, std::chrono::milliseconds(100), [this] { return !letters_.empty(); });
    return std::exchange(letters_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Letter> letters_;
};

}  // namespace

void CorpusFlags::Declare(Options& options) {
  options.Add("-f,--file", "TEXT_FILE", file_, "The text, in UTF-8", Options::Kind::kRequired);
  options.AddInteger("--window", window_, kLeastWindow, kMostWindow,
                     "Tokens in each window (default: the context if it is set and at most 8192, or else 512)");
  options.AddInteger("--chunks", most_windows_, 1, std::numeric_limits<int>::max(), "Use only this many windows");
}

StatusOr<std::string> CorpusFlags::Read() const {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  ASSIGN_OR_RETURN(std::string text, ReadWholeFile(file_, kMaxTextBytes));
  if (text.find('\0') != std::string::npos) return Invalid("{} has NUL bytes; save it as UTF-8 text", file_);
  if (const Status valid = CheckUtf8(text); !valid.ok())
    return Invalid("{}: {}; save it as UTF-8", file_, Message(valid));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
  text.erase(text.find_last_not_of('\n') + 1);
  if (text.empty()) return Invalid("{} is empty; give a file with some text", file_);
  return text;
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

ClusterConfig ForWindows(ClusterConfig config, std::span<const Window> windows) {
  config.context = static_cast<int>(windows.front().size());
  config.prefix_cache = config.speculation = false;
  config.cache_dir.clear();
  config.cache_disk_bytes.reset();
  config.draft_model.clear();
  return config;
}

Status ScoreWindows(LocalCluster& cluster, std::span<const Window> windows, bool with_logits, const std::string& label,
                    const ScoreTaker& take) {
  const Interrupt interrupt;
  ProgressBar bar(label, ProgressBar::Unit::kTokens);
  const auto mailbox = std::make_shared<Mailbox>();  // a listener may outlast a failure here
  const auto count = static_cast<int>(windows.size());
  const int in_flight = with_logits ? kWindowsWithLogitsInFlight : kWindowsInFlight;
  std::vector<int> positions(count);
  int64_t scored = 0;
  for (int submitted = 0, finished = 0; finished < count;) {
    for (; submitted < std::min(count, finished + in_flight); ++submitted) {
      Request request{.prompt = windows[submitted], .score_prompt = true};
      request.sampling.top_logprobs = 0;
      request.sampling.report_logits = with_logits;
      const auto listen = [mailbox, submitted](Update update) { mailbox->Post({submitted, std::move(update)}); };
      RETURN_IF_ERROR(cluster.coordinator().Submit(std::move(request), listen).status());
    }
    for (const auto& [window, update] : mailbox->Collect()) {
      if (!update.status.ok()) RETURN_IF_ERROR(cluster.Health());
      RETURN_IF_ERROR(update.status);
      for (const ScoredToken& score : update.prompt_scores) RETURN_IF_ERROR(take(window, ++positions[window], score));
      scored += std::ssize(update.prompt_scores);
      if (update.finish) ++finished;
    }
    if (interrupt.raised()) return absl::CancelledError();
    bar.Update(scored, count * (std::ssize(windows.front()) - 1));
  }
  return OkStatus();
}

}  // namespace caravan
