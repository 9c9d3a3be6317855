#include "base/parallel_job.h"

#include <algorithm>
#include <thread>
#include <vector>

namespace caravan {

void ParallelJob::Expect(int64_t bytes) {
  const MutexLock lock(mutex_);
  total_bytes_ += bytes;
}

Status ParallelJob::Advance(int64_t bytes) {
  const MutexLock lock(mutex_);
  done_bytes_ += bytes;
  if (status_.ok() && progress_ && !progress_(done_bytes_, total_bytes_)) {
    status_ = Error(StatusCode::kCancelled, "{} was cancelled", name_);
  }
  return status_;
}

Status ParallelJob::Run(size_t count, size_t threads, const std::function<Status(size_t)>& task) {
  size_t next = 0;
  const auto work = [&] {
    MutexLock lock(mutex_);
    while (status_.ok() && next < count) {
      const size_t mine = next++;
      lock.unlock();
      const Status status = task(mine);
      lock.lock();
      status_.Update(status);
    }
  };
  std::vector<std::jthread> workers(std::min(count, threads));
  for (std::jthread& worker : workers) worker = std::jthread(work);
  workers.clear();
  const MutexLock lock(mutex_);
  return status_;
}

}  // namespace caravan
