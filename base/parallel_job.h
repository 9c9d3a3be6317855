#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/mutex.h"
#include "base/progress.h"
#include "base/status.h"

namespace caravan {

// A long job that several threads work on. They share one progress count, and the first failure stops them all.
// Thread-safe.
class ParallelJob {
 public:
  // `name` is the subject of the error "... was cancelled". `progress` may be empty.
  ParallelJob(std::string name, ProgressCallback progress) : name_(std::move(name)), progress_(std::move(progress)) {}

  // Adds `bytes` to the total that progress is reported against.
  void Expect(int64_t bytes);

  // Counts `bytes` as done and reports progress. Fails once the job has been cancelled or has failed.
  Status Advance(int64_t bytes = 0);

  // Runs tasks 0 to `count` - 1, in that order, on up to `threads` threads. Returns the job's first failure.
  Status Run(size_t count, size_t threads, const std::function<Status(size_t task)>& task);

 private:
  const std::string name_;
  const ProgressCallback progress_;
  Mutex mutex_;
  int64_t done_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t total_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace caravan
