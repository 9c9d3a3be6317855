// The queue of a stage's work during one epoch, from the network thread to the compute thread.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <optional>
#include <stop_token>
#include <variant>

#include "base/mutex.h"
#include "base/status.h"
#include "proto/messages.h"

namespace caravan::worker {

// Thread-safe. It drops messages of other epochs, and all messages once it is closed.
class Inbox {
 public:
  using Task = std::variant<proto::StageInput, proto::StatsRequest>;

  explicit Inbox(proto::Epoch epoch) : epoch_(epoch) {}

  proto::Epoch epoch() const { return epoch_; }

  void Post(proto::Epoch epoch, Task task);
  Status Post(const proto::PackedMasks& packed);
  void Post(const proto::LoopStop& stop) {
    if (stop.epoch == epoch_) stopped_loop_ = stop.id;
  }

  // Returns whether the decode loop of `step` should continue.
  bool MayLoop(uint64_t step) const { return step > stopped_loop_ && !closing_.stop_requested(); }

  // Ends the epoch. That wakes every waiting call, and triggers the stop token of closed().
  void Close() { closing_.request_stop(); }
  std::stop_token closed() const { return closing_.get_token(); }

  // Returns the oldest task, or nullopt if the inbox is closed or `timeout` passes.
  std::optional<Task> Next(std::chrono::milliseconds timeout);

  // Waits for a step's token masks, and discards those of earlier steps. Fails with kUnavailable if the inbox is
  // closed.
  StatusOr<proto::StepMasks> AwaitMasks(uint64_t step);

 private:
  const proto::Epoch epoch_;
  std::stop_source closing_;
  std::atomic<uint64_t> stopped_loop_ = 0;

  // The scheduler's limit on steps in flight bounds both queues.
  Mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  std::deque<proto::StepMasks> masks_ ABSL_GUARDED_BY(mutex_);
  proto::MaskTable table_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace caravan::worker
