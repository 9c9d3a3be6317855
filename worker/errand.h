#pragma once

#include <stop_token>
#include <thread>
#include <utility>

namespace caravan {

// One job at a time, each on a new thread, for a caller that must never wait. Destroying it stops the job and waits.
class Errand {
 public:
  // Asks the present job to stop. `job` is called with its own stop token once that one has ended and been destroyed.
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

}  // namespace caravan
