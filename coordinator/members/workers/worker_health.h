// A worker's record of failures across its processes, and the restart policy that follows from it.
#pragma once

#include <chrono>

#include "base/status.h"

namespace caravan::coordinator {

class WorkerHealth {
 public:
  const Status& last_error() const { return last_error_; }

  // Counts the failures since the worker last served well.
  int failures() const { return failures_; }

  // Whether a process has failed to join or to load, and none has loaded since.
  bool start_failed() const { return start_failed_; }

  // The time that it has spent disconnected since it last finished loading. Joining alone does not reset it.
  std::chrono::milliseconds downtime() const { return downtime_; }

  // Whether it has failed so often in a row that its next load is not expected to succeed.
  bool IsCrashLooping() const;

  // Whether its restart must still wait.
  bool IsBackingOff() const { return backoff_.count() > 0; }

  bool IsQuarantined() const { return quarantine_.count() > 0; }

  void Elapse(std::chrono::milliseconds time, bool connected);

  // Counts a failure, and delays the restart. The first two restarts come at once, and then the delay doubles from
  // 0.25 s up to 8 s. A `persistent` failure is one that a quick restart would only repeat, so it waits at least 1 s.
  void NoteFailure(const Status& reason, bool persistent = false);

  // Gives a better reason for the failure that was counted last.
  void ReviseError(const Status& reason) { last_error_ = reason; }

  void NoteFailedStart() { start_failed_ = true; }
  void NoteLoaded();
  void NoteServing() { failures_ = 0; }

  // Counts the worker as down for this long already, so that nobody waits for it.
  void AssumeDownFor(std::chrono::milliseconds time) { downtime_ = time; }

  // Clears the count of failures, the back-off and the downtime, when the user asks for this worker.
  void Reset();

  // Keeps the worker out of new plans for a while, because other workers cannot reach it.
  void Quarantine();
  void LiftQuarantine() { quarantine_ = {}; }

 private:
  Status last_error_;
  int failures_ = 0;
  bool start_failed_ = false;
  std::chrono::milliseconds downtime_{0};
  std::chrono::milliseconds backoff_{0};     // the time that is left
  std::chrono::milliseconds quarantine_{0};  // the time that is left
};

}  // namespace caravan::coordinator
