#include "coordinator/mask_sender.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "base/parallel_job.h"
#include "proto/mask_table.h"

namespace caravan::coordinator {
namespace {

using Clock = std::chrono::steady_clock;

// Most masks take less time than starting a thread, so more threads are used only after this long.
constexpr std::chrono::milliseconds kSerialTime(1);
constexpr unsigned kMaxThreads = 8;

std::vector<std::shared_ptr<const TokenMask>> MasksOf(const schedule::MaskOrder& order) {
  const size_t count = order.points.size();
  std::vector<std::shared_ptr<const TokenMask>> masks(count);
  size_t done = 0;
  for (const auto end = Clock::now() + kSerialTime; done < count && Clock::now() < end; ++done) {
    masks[done] = order.points[done]->Allowed();
  }
  if (done == count) return masks;
  const auto compute = [&](size_t i) {
    masks[done + i] = order.points[done + i]->Allowed();
    return OkStatus();
  };
  const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMaxThreads);
  ParallelJob("masks", {}).Run(count - done, threads, compute).IgnoreError();
  return masks;
}

}  // namespace

MaskSender::MaskSender(proto::Transport& transport)
    : transport_(transport), thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

void MaskSender::Send(proto::ConnectionId sampler, schedule::MaskOrder order) {
  {
    const MutexLock lock(mutex_);
    std::erase_if(queue_, [&](const Task& task) { return task.order.epoch != order.epoch; });
    queue_.push_back({sampler, std::move(order)});
  }
  arrived_.notify_one();
}

void MaskSender::Serve(const std::stop_token& stop) {
  proto::MaskTable table;
  for (proto::Epoch epoch = 0;;) {
    MutexLock lock(mutex_);
    arrived_.wait(lock, stop, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !queue_.empty(); });
    if (stop.stop_requested()) return;
    const Task task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();

    if (std::exchange(epoch, task.order.epoch) != task.order.epoch) table = {};
    transport_.Send(task.sampler, table.Pack({epoch, task.order.step, MasksOf(task.order)}));
  }
}

}  // namespace caravan::coordinator
