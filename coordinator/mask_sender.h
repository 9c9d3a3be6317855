// Computes a step's token masks while the step runs, and sends them to the worker that samples. It has a thread of its
// own, since a mask that is not cached may take milliseconds.
#pragma once

#include <condition_variable>
#include <deque>
#include <stop_token>
#include <thread>

#include "base/mutex.h"
#include "coordinator/schedule/commands.h"
#include "proto/transport/transport.h"

namespace caravan {

// Thread-safe.
class MaskSender {
 public:
  // `transport` must outlive it.
  explicit MaskSender(Transport& transport);

  // Masks are sent in the order of these calls. Queued orders of an earlier epoch are dropped.
  void Send(ConnectionId sampler, MaskOrder order);

 private:
  struct Task {
    ConnectionId sampler = ConnectionId::kNone;
    MaskOrder order;
  };

  void Serve(const std::stop_token& stop);

  Transport& transport_;
  Mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Task> queue_ ABSL_GUARDED_BY(mutex_);  // at most one for each step in flight
  std::jthread thread_;
};

}  // namespace caravan
