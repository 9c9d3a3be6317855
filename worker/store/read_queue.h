// Reads ranges of files on threads of its own, so that a disk always has several requests before it.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/files/uncached_file.h"

namespace caravan {

// One thread submits and collects.
class ReadQueue {
 public:
  // As for UncachedFile::ReadAt.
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

  // `job` differs from those that are under way. Jobs are begun in order, so that the first is soon of use.
  void Submit(int job, std::span<const Range> ranges);

  // Up to `most` jobs that have ended. If `wait`, at least one.
  std::vector<Outcome> Collect(size_t most, bool wait);

 private:
  struct Job {
    Outcome outcome;
    int pieces_left = 0;
  };
  struct Piece {
    int job;
    Range range;
  };

  void Serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::condition_variable ended_;
  std::deque<Piece> pieces_;
  std::vector<Job> jobs_;
  std::deque<Outcome> outcomes_;
  std::vector<std::jthread> threads_;
};

}  // namespace caravan
