// Lets a library such as NCCL put work on the queue's stream, or on a concurrent one.
#pragma once

#include "kernels/cuda/queue/queue.h"
#include "kernels/streams.h"

namespace caravan::kernels::cuda {

class QueueStreams final : public Streams {
 public:
  QueueStreams(Queue& queue, int index) : queue_(queue), index_(index) {}

  void MakeCurrent() const override { cudaSetDevice(index_); }
  StatusOr<void*> Flush() override;
  StatusOr<std::unique_ptr<SideStream>> NewSideStream() override;
  void Add(Rows in, Rows out) override;

 private:
  Queue& queue_;
  int index_;  // of the GPU
};

}  // namespace caravan::kernels::cuda
