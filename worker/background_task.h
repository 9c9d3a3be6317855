#pragma once

#include <stop_token>
#include <thread>
#include <utility>

namespace caravan::worker {

// Runs one job at a time, each on a new thread, for a caller that must never block. The destructor stops the job and
// joins it.
class BackgroundTask {
 public:
  // Asks the current job to stop. Once that has ended and been destroyed, `job` is called with its own stop token.
  template <class Job>
  void Replace(Job job) {
    thread_.request_stop();
    thread_ = std::jthread([last = std::move(thread_), job = std::move(job)](const std::stop_token& stop) mutable {
      last = {};
      job(stop);
    });
  }

  void Cancel() { thread_.request_stop(); }

 private:
  std::jthread thread_;
};

}  // namespace caravan::worker
