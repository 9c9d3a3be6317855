#include "worker/inbox.h"

#include <utility>

namespace caravan::worker {
namespace {

template <class T>
T PopFront(std::deque<T>& queue) {
  T front = std::move(queue.front());
  queue.pop_front();
  return front;
}

}  // namespace

void Inbox::Post(proto::Epoch epoch, Task task) {
  if (epoch != epoch_ || closing_.stop_requested()) return;
  {
    const MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  arrived_.notify_one();
}

Status Inbox::Post(const proto::PackedMasks& packed) {
  if (packed.epoch != epoch_ || closing_.stop_requested()) return OkStatus();
  {
    const MutexLock lock(mutex_);
    ASSIGN_OR_RETURN(proto::StepMasks masks, table_.Unpack(packed));
    masks_.push_back(std::move(masks));
  }
  arrived_.notify_one();
  return OkStatus();
}

std::optional<Inbox::Task> Inbox::Next(std::chrono::milliseconds timeout) {
  MutexLock lock(mutex_);
  const auto has_task = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !tasks_.empty(); };
  if (!arrived_.wait_for(lock, closed(), timeout, has_task) || closing_.stop_requested()) {
    return std::nullopt;
  }
  return PopFront(tasks_);
}

StatusOr<proto::StepMasks> Inbox::AwaitMasks(uint64_t step) {
  MutexLock lock(mutex_);
  const bool arrived = arrived_.wait(lock, closed(), [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!masks_.empty() && masks_.front().id < step) masks_.pop_front();
    return !masks_.empty();
  });
  if (!arrived) return Error(StatusCode::kUnavailable, "the epoch is over");
  if (masks_.front().id != step) return Error(StatusCode::kInternal, "step {} was sent no masks", step);
  return PopFront(masks_);
}

}  // namespace caravan::worker
