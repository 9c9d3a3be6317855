#include "cli/measure/window_scores.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/progress.h"
#include "base/system/interrupt.h"
#include "coordinator/coordinator.h"

namespace caravan {
namespace {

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

ClusterConfig ForWindows(ClusterConfig config, std::span<const Window> windows) {
  config.context = static_cast<int>(windows.front().size());
  TurnOffShortcuts(config);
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
