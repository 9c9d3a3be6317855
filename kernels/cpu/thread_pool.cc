#include "kernels/cpu/thread_pool.h"

#include <utility>

#include "kernels/cpu/await.h"

namespace caravan::kernels::cpu {

ThreadPool::ThreadPool(int threads) : ranges_(threads) {
  for (int thread = 1; thread < threads; ++thread) helpers_.emplace_back(&ThreadPool::ThreadMain, this, thread);
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++generation_;
  generation_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Submit(int tasks, const void* job, Invoke invoke) {
  if (tasks <= 1 || helpers_.empty()) {
    for (int task = 0; task < tasks; ++task) invoke(job, task, 0);
    return;
  }
  job_ = job;
  invoke_ = invoke;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (int thread = 0, begin = 0; TaskRange & range : ranges_) {
    range.end = static_cast<int>(int64_t{tasks} * ++thread / size());
    range.left.store(range.end - begin, std::memory_order_release);
    begin = range.end;
  }
  ++generation_;
  generation_.notify_all();
  Work(0);
  Await(unfinished_, [](int unfinished) { return unfinished == 0; });
}

// A late thread may claim a task of a newer job than the one that woke it. That is sound, because it reads the job only
// after the claim, and the job cannot end before it has reported that task.
void ThreadPool::Work(int thread) {
  int finished = 0;
  for (int offset = 0; offset < size(); ++offset) {
    TaskRange& range = ranges_[(thread + offset) % size()];
    for (int left = range.left.load(std::memory_order_relaxed); left > 0;) {
      if (!range.left.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
      invoke_(job_, range.end - left, thread);
      ++finished;
      --left;
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

void ThreadPool::ThreadMain(int thread) {
  for (int seen = 0; !stopping_;) {
    Await(generation_, [&](int generation) { return std::exchange(seen, generation) != generation; });
    Work(thread);
  }
}

}  // namespace caravan::kernels::cpu
