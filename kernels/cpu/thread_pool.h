// The threads that run a worker's kernels.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace caravan::kernels::cpu {

// One thread submits jobs, and also runs their tasks.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(ranges_.size()); }

  // Calls run(task, thread) for each task below `tasks`, and returns when all are done. A thread takes consecutive
  // tasks, so that it streams through memory, and then steals what the others have left. A job never waits for a thread
  // that has not started on it, so oversubscribed cores slow it only in proportion.
  template <class Run>
  void ForEach(int tasks, const Run& run) {
    Submit(tasks, &run, [](const void* job, int task, int thread) { (*static_cast<const Run*>(job))(task, thread); });
  }

  // Calls run(task) likewise, but on the calling thread alone if the tasks touch too few values to parallelize.
  template <class Run>
  void ForEachSmall(int tasks, int64_t values_each, const Run& run) {
    if (tasks * values_each >= kMinParallelValues) return ForEach(tasks, [&](int task, int) { run(task); });
    for (int task = 0; task < tasks; ++task) run(task);
  }

 private:
  static constexpr int64_t kMinParallelValues = 16384;

  using Invoke = void (*)(const void* job, int task, int thread);

  struct alignas(64) TaskRange {
    std::atomic<int> left = 0;
    int end = 0;
  };

  void Submit(int tasks, const void* job, Invoke invoke);
  void Work(int thread);
  void ThreadMain(int thread);

  std::vector<TaskRange> ranges_;
  const void* job_ = nullptr;
  Invoke invoke_ = nullptr;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<int> generation_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace caravan::kernels::cpu
