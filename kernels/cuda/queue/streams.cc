#include "kernels/cuda/queue/streams.h"

#include "kernels/cuda/moves.h"

namespace caravan::kernels::cuda {
namespace {

class CudaSideStream final : public SideStream {
 public:
  explicit CudaSideStream(cudaStream_t stream) : stream_(stream) {}

  void* handle() const override { return stream_.get(); }

  StatusOr<bool> Idle() const override {
    const cudaError_t state = cudaStreamQuery(stream_.get());
    if (state == cudaErrorNotReady) return false;
    RETURN_IF_ERROR(Check(state, "running a transfer on the GPU"));
    return true;
  }

 private:
  Stream stream_;
};

}  // namespace

StatusOr<void*> QueueStreams::Flush() {
  void* const stream = queue_.Flush();
  if (queue_.failed()) return queue_.Finish();
  return stream;
}

StatusOr<std::unique_ptr<SideStream>> QueueStreams::NewSideStream() {
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream on the GPU"));
  return std::make_unique<CudaSideStream>(stream);
}

void QueueStreams::Add(Rows in, Rows out) { Map(queue_, MapArgs::Kind::kAdd, in, out); }

}  // namespace caravan::kernels::cuda
