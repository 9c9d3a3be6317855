// Progress reporting for long jobs.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace caravan {

// Receives the progress of a job. Calls never overlap. Returning false ends the job with kCancelled.
using ProgressCallback = std::function<bool(int64_t done_bytes, int64_t total_bytes)>;

// Shows progress on standard error: a bar that is redrawn on a terminal, and an occasional log line elsewhere.
// Shows nothing until the first update. Not thread-safe.
class ProgressBar {
 public:
  enum class Unit { kBytes, kTokens };

  explicit ProgressBar(std::string label, Unit unit = Unit::kBytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();  // erases the bar

  void Update(int64_t done, int64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  std::string Amount(int64_t count) const;

  std::string label_;
  Unit unit_;
  bool terminal_;
  bool shown_ = false;
  int64_t first_done_ = 0;
  Clock::time_point started_, last_shown_;
};

}  // namespace caravan
