#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "base/progress.h"
#include "base/status.h"

namespace caravan {

// Long work that several threads share: one count of its bytes, and one failure that stops them all. Thread-safe.
class ParallelJob {
 public:
  // `name` begins the message of a cancellation. `progress` may be empty.
  ParallelJob(std::string name, ProgressCallback progress) : name_(std::move(name)), progress_(std::move(progress)) {}

  // Adds to the total.
  void Expect(int64_t bytes);

  // Adds to what is done, and reports it. Fails once the job has been cancelled or has failed.
  Status Advance(int64_t bytes = 0);

  // Runs tasks 0 to `count` - 1, in that order, on up to `threads` threads. Returns the job's first failure.
  Status Run(size_t count, size_t threads, const std::function<Status(size_t task)>& task);

 private:
  const std::string name_;
  const ProgressCallback progress_;
  std::mutex mutex_;
  int64_t done_bytes_ = 0;
  int64_t total_bytes_ = 0;
  Status status_;
};

}  // namespace caravan
