#include "cli/measure/window_scores.h"

#include <algorithm>
#include <condition_variable>
#include <deque>

#include "base/mutex.h"
#include "base/progress.h"
#include "base/system/interrupt.h"
#include "coordinator/coordinator.h"

namespace caravan::cli {
namespace {

// This many windows keep a pipeline full. Logits wait in memory until they are consumed, so fewer windows run when they
// are reported.
constexpr int kWindowsInFlight = 8, kWindowsWithLogitsInFlight = 2;

// Carries updates from the engine's thread.
class UpdateQueue {
 public:
  struct WindowUpdate {
    int window;
    coordinator::Update update;
  };

  void Push(WindowUpdate update) {
    const MutexLock lock(mutex_);
    updates_.push_back(std::move(update));
    pushed_.notify_one();
  }

  // Returns the queued updates. If there are none, waits up to 100 ms for one.
  std::deque<WindowUpdate> PopAll() {
    MutexLock lock(mutex_);
    const auto has_updates = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !updates_.empty(); };
    pushed_.wait_for(lock.native(), std::chrono::milliseconds(100), has_updates);
    return std::exchange(updates_, {});
  }

 private:
  Mutex mutex_;
  std::condition_variable pushed_;
  std::deque<WindowUpdate> updates_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

config::ClusterConfig ForWindows(config::ClusterConfig config, std::span<const Window> windows) {
  config.context = static_cast<int>(windows.front().size());
  TurnOffShortcuts(config);
  return config;
}

Status ScoreWindows(LocalCluster& cluster, std::span<const Window> windows, bool with_logits, const std::string& label,
                    const ScoreCallback& on_score) {
  const Interrupt interrupt;
  ProgressBar bar(label, ProgressBar::Unit::kTokens);
  const auto queue = std::make_shared<UpdateQueue>();  // a listener may outlast a failure here
  const auto count = static_cast<int>(windows.size());
  const int in_flight = with_logits ? kWindowsWithLogitsInFlight : kWindowsInFlight;
  std::vector<int> positions(count);
  int64_t scored = 0;
  for (int submitted = 0, finished = 0; finished < count;) {
    for (; submitted < std::min(count, finished + in_flight); ++submitted) {
      coordinator::Request request{.prompt = windows[submitted], .score_prompt = true};
      request.sampling.top_logprobs = 0;
      request.sampling.report_logits = with_logits;
      const auto listen = [queue, submitted](coordinator::Update update) {
        queue->Push({submitted, std::move(update)});
      };
      RETURN_IF_ERROR(cluster.coordinator().Submit(std::move(request), listen).status());
    }
    for (const auto& [window, update] : queue->PopAll()) {
      if (!update.status.ok()) RETURN_IF_ERROR(cluster.Health());
      RETURN_IF_ERROR(update.status);
      for (const ScoredToken& score : update.prompt_scores)
        RETURN_IF_ERROR(on_score(window, ++positions[window], score));
      scored += std::ssize(update.prompt_scores);
      if (update.finish) ++finished;
    }
    if (interrupt.raised()) return absl::CancelledError();
    bar.Update(scored, count * (std::ssize(windows.front()) - 1));
  }
  return OkStatus();
}

}  // namespace caravan::cli
