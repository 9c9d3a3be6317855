// Reads ranges of files on a pool of threads, so that the disk always has several requests queued.
#pragma once

#include <condition_variable>
#include <deque>
#include <span>
#include <thread>
#include <vector>

#include "base/files/uncached_file.h"
#include "base/mutex.h"

namespace caravan::worker {

// One thread submits and collects.
class ReadQueue {
 public:
  // The arguments of UncachedFile::ReadAt.
  struct Range {
    const UncachedFile* file;
    int64_t offset;
    int64_t bytes;
    std::byte* out;
  };

  struct Outcome {
    int job;
    Status status;
  };

  ReadQueue();

  // `job` must differ from every job in flight. Jobs start in the order of submission, so that the first finishes
  // early.
  void Submit(int job, std::span<const Range> ranges);

  // Returns up to `max_jobs` finished jobs. If `wait` is set, blocks until there is at least one.
  std::vector<Outcome> Collect(size_t max_jobs, bool wait);

 private:
  struct Job {
    Outcome outcome;
    int pieces_left = 0;
  };
  struct Piece {
    int job;
    Range range;
  };

  void ReaderLoop(const std::stop_token& stop);

  Mutex mutex_;
  std::condition_variable_any submitted_;
  std::condition_variable finished_;
  std::deque<Piece> pieces_ ABSL_GUARDED_BY(mutex_);
  std::vector<Job> jobs_ ABSL_GUARDED_BY(mutex_);
  std::deque<Outcome> outcomes_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_;
};

}  // namespace caravan::worker
