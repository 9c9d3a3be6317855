#include "coordinator/members/workers/worker_health.h"

#include <algorithm>

namespace caravan::coordinator {
namespace {

using std::chrono::milliseconds;

constexpr int kImmediateRestarts = 2;
constexpr milliseconds kFirstBackoff{250};
constexpr int kMaxDoublings = 5;

// A persistent failure counts as at least this many, which gives a back-off of 1 s.
constexpr int kPersistentFailures = 5;

constexpr int kCrashLoopFailures = 4;
constexpr std::chrono::seconds kQuarantine{30};

}  // namespace

bool WorkerHealth::IsCrashLooping() const { return failures_ >= kCrashLoopFailures; }

void WorkerHealth::Elapse(milliseconds time, bool connected) {
  backoff_ = std::max(backoff_ - time, milliseconds(0));
  quarantine_ = std::max(quarantine_ - time, milliseconds(0));
  if (!connected) downtime_ += time;
}

void WorkerHealth::NoteFailure(const Status& reason, bool persistent) {
  last_error_ = reason;
  failures_ = std::max(failures_ + 1, persistent ? kPersistentFailures : 0);
  if (failures_ <= kImmediateRestarts) return;
  backoff_ = kFirstBackoff * (1 << std::min(failures_ - kImmediateRestarts - 1, kMaxDoublings));
}

void WorkerHealth::NoteLoaded() {
  downtime_ = {};
  start_failed_ = false;
}

void WorkerHealth::Reset() {
  failures_ = 0;
  downtime_ = backoff_ = {};
}

void WorkerHealth::Quarantine() { quarantine_ = kQuarantine; }

}  // namespace caravan::coordinator
