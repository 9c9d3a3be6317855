// Works out a step's masks while the step runs, on a thread of its own, since a new one may take milliseconds.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>
#include <thread>

#include "coordinator/schedule/commands.h"
#include "proto/transport/transport.h"

namespace caravan {

// Thread-safe.
class MaskSender {
 public:
  // `transport` must outlive it.
  explicit MaskSender(Transport& transport);

  // Masks leave in the order of these calls. Orders of an earlier epoch that still wait are dropped.
  void Send(ConnectionId sampler, MaskOrder order);

 private:
  struct Job {
    ConnectionId sampler = ConnectionId::kNone;
    MaskOrder order;
  };

  void Serve(const std::stop_token& stop);

  Transport& transport_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Job> jobs_;  // no more than the steps in flight
  std::jthread thread_;
};

}  // namespace caravan
