// What reaches a stage during one epoch, on its way from the thread that serves the network to the one that computes.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <stop_token>
#include <variant>

#include "base/status.h"
#include "proto/messages.h"

namespace caravan {

// Thread-safe. It drops what belongs to another epoch, and everything once it is closed.
class Inbox {
 public:
  using Task = std::variant<Transit, TallyRequest>;

  explicit Inbox(Epoch epoch) : epoch_(epoch) {}

  Epoch epoch() const { return epoch_; }

  void Post(Epoch epoch, Task task);
  Status Post(const PackedMasks& packed);
  void Post(const LoopStop& stop) {
    if (stop.epoch == epoch_) stopped_loop_ = stop.id;
  }

  // Whether that step's loop is to go on.
  bool MayLoop(uint64_t step) const { return step > stopped_loop_ && !closing_.stop_requested(); }

  // Ends the epoch, and with it every wait here and whatever watches `closed`.
  void Close() { closing_.request_stop(); }
  std::stop_token closed() const { return closing_.get_token(); }

  // The oldest task, or nothing if it is closed or `timeout` passes.
  std::optional<Task> Next(std::chrono::milliseconds timeout);

  // Waits for a step's masks, and forgets those of earlier steps. Fails with kUnavailable if it is closed.
  StatusOr<StepMasks> AwaitMasks(uint64_t step);

 private:
  const Epoch epoch_;
  std::stop_source closing_;
  std::atomic<uint64_t> stopped_loop_ = 0;

  // The scheduler's limit on steps in flight bounds both queues.
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Task> tasks_;
  std::deque<StepMasks> masks_;
  MaskTable table_;
};

}  // namespace caravan
