#include "coordinator/mask_sender.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "base/parallel_job.h"
#include "proto/mask_table.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// Most masks take less time than starting a thread, so other threads join in only after this long.
constexpr std::chrono::milliseconds kTimeAlone(1);
constexpr unsigned kMostThreads = 8;

std::vector<std::shared_ptr<const TokenMask>> MasksOf(const MaskOrder& order) {
  const size_t count = order.points.size();
  std::vector<std::shared_ptr<const TokenMask>> masks(count);
  size_t done = 0;
  for (const auto end = Clock::now() + kTimeAlone; done < count && Clock::now() < end; ++done) {
    masks[done] = order.points[done]->Allowed();
  }
  if (done == count) return masks;
  const auto work_out = [&](size_t i) {
    masks[done + i] = order.points[done + i]->Allowed();
    return OkStatus();
  };
  const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  ParallelJob("masks", {}).Run(count - done, threads, work_out).IgnoreError();
  return masks;
}

}  // namespace

MaskSender::MaskSender(Transport& transport)
    : transport_(transport), thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

void MaskSender::Send(ConnectionId sampler, MaskOrder order) {
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(jobs_, [&](const Job& job) { return job.order.epoch != order.epoch; });
    jobs_.push_back({sampler, std::move(order)});
  }
  arrived_.notify_one();
}

void MaskSender::Serve(const std::stop_token& stop) {
  MaskTable table;
  for (Epoch epoch = 0;;) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, stop, [&] { return !jobs_.empty(); });
    if (stop.stop_requested()) return;
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();

    if (std::exchange(epoch, job.order.epoch) != job.order.epoch) table = {};
    transport_.Send(job.sampler, table.Pack({epoch, job.order.step, MasksOf(job.order)}));
  }
}

}  // namespace caravan
