#include "worker/store/read_queue.h"

#include <algorithm>

namespace caravan::worker {
namespace {

// This is enough to keep a few striped NVMe drives busy. The threads block in the kernel, and use almost no CPU time.
constexpr int kThreads = 16;
constexpr int64_t kPieceBytes = 2 << 20;

}  // namespace

ReadQueue::ReadQueue() {
  while (threads_.size() < kThreads) threads_.emplace_back([this](const std::stop_token& stop) { ReaderLoop(stop); });
}

void ReadQueue::Submit(int job, std::span<const Range> ranges) {
  {
    const MutexLock lock(mutex_);
    Job& added = jobs_.emplace_back(Job{{job}});
    for (const auto& [file, offset, bytes, out] : ranges) {
      for (int64_t at = 0; at < bytes; at += kPieceBytes, ++added.pieces_left) {
        pieces_.push_back({job, {file, offset + at, std::min(kPieceBytes, bytes - at), out + at}});
      }
    }
    CARAVAN_CHECK(added.pieces_left > 0);
  }
  submitted_.notify_all();
}

std::vector<ReadQueue::Outcome> ReadQueue::Collect(size_t max_jobs, bool wait) {
  MutexLock lock(mutex_);
  if (wait)
    finished_.wait(lock.native(), [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !outcomes_.empty(); });
  std::vector<Outcome> outcomes;
  for (; outcomes.size() < max_jobs && !outcomes_.empty(); outcomes_.pop_front()) outcomes.push_back(outcomes_.front());
  return outcomes;
}

void ReadQueue::ReaderLoop(const std::stop_token& stop) {
  MutexLock lock(mutex_);
  while (submitted_.wait(lock, stop, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !pieces_.empty(); })) {
    const Piece piece = pieces_.front();
    pieces_.pop_front();
    lock.unlock();
    const Status status = piece.range.file->ReadAt(piece.range.offset, piece.range.bytes, piece.range.out);
    lock.lock();
    const auto job = std::ranges::find(jobs_, piece.job, [](const Job& j) { return j.outcome.job; });
    job->outcome.status.Update(status);
    if (--job->pieces_left > 0) continue;
    outcomes_.push_back(job->outcome);
    jobs_.erase(job);
    finished_.notify_one();
  }
}

}  // namespace caravan::worker
