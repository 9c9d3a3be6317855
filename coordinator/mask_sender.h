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

namespace caravan::coordinator {

// Thread-safe.
class MaskSender {
 public:
  // `transport` must outlive it.
  explicit MaskSender(proto::Transport& transport);

  // Masks are sent in the order of these calls. Queued orders of an earlier epoch are dropped.
  void Send(proto::ConnectionId sampler, schedule::MaskOrder order);

 private:
  struct Task {
    proto::ConnectionId sampler = proto::ConnectionId::kNone;
    schedule::MaskOrder order;
  };

  void Serve(const std::stop_token& stop);

  proto::Transport& transport_;
  Mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Task> queue_ ABSL_GUARDED_BY(mutex_);  // at most one for each step in flight
  std::jthread thread_;
};

}  // namespace caravan::coordinator
