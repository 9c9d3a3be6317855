#include "coordinator/mask_sender.h"

#include <utility>

#include "proto/mask_table.h"

namespace caravan {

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
    StepMasks masks{epoch, job.order.step};
    for (const std::shared_ptr<const Constraint>& point : job.order.points) masks.masks.push_back(point->Allowed());
    transport_.Send(job.sampler, table.Pack(masks));
  }
}

}  // namespace caravan
