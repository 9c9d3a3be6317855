#include "kernels/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"

namespace caravan::cuda {
namespace {

constexpr size_t kMostRememberedLaunches = 16384;
constexpr int64_t kLeastPinnedBytes = 16 << 20;

}  // namespace

StatusOr<std::unique_ptr<Queue>> Queue::Open(int index) {
  ASSIGN_OR_RETURN(const int count, CountGpus());
  if (index < 0 || index >= count) return Invalid("there is no GPU {}; this machine has {}", index, count);
  const std::string action = fmt::format("opening GPU {}", index);
  RETURN_IF_ERROR(Check(cudaSetDevice(index), action));
  cudaDeviceProp properties{};
  RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, index), action));
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), action));
  auto queue = std::make_unique<Queue>();
  queue->index_ = index;
  queue->stream_.reset(stream);
  queue->limits_ = {properties.multiProcessorCount, static_cast<int>(properties.sharedMemPerBlockOptin),
                    static_cast<int>(properties.sharedMemPerMultiprocessor), properties.major >= 9};
  return queue;
}

void Queue::Record(const Header& header, const void* arguments, const Access& access) {
  if (header.grid.x == 0 || header.grid.y == 0 || header.grid.z == 0) return;
  for (const auto& watch : watches_) {
    watch->intact = watch->intact && !access.Writes(watch->regions[0]) && !access.Writes(watch->regions[1]);
  }
  starts_.push_back(run_.size());
  run_.append(reinterpret_cast<const char*>(&header), sizeof header);
  run_.append(static_cast<const char*>(arguments), header.argument_bytes);
  accesses_.push_back(access);
  if (starts_.size() >= run_limit_) {
    run_limit_ = std::min(8 * run_limit_, kMostRememberedLaunches / 16);
    Flush();
  }
}

// Kernels that divide shared memory and cache in different ways cannot share a processor.
Status Queue::Prepare(const void* function) {
  if (prepared_.contains(function)) return OkStatus();
  constexpr std::string_view kAction = "loading a GPU kernel";
  cudaFuncAttributes attributes{};
  RETURN_IF_ERROR(Check(cudaFuncGetAttributes(&attributes, function), kAction));
  const int room = limits_.block_shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  RETURN_IF_ERROR(Check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, room), kAction));
  RETURN_IF_ERROR(Check(cudaFuncSetAttribute(function, cudaFuncAttributePreferredSharedMemoryCarveout, 100), kAction));
  prepared_.insert(function);
  return OkStatus();
}

Status Queue::LaunchEach() {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  bool first = true;  // waits for all of the run before
  for (auto [launch, order] : Schedule(accesses_)) {
    Header header{};
    std::memcpy(&header, &run_[starts_[launch]], sizeof header);
    RETURN_IF_ERROR(Prepare(header.function));
    const Grid& grid = header.grid;
    const cudaLaunchConfig_t config{.gridDim = dim3(grid.x, grid.y, grid.z),
                                    .blockDim = dim3(grid.threads),
                                    .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                    .stream = stream_.get(),
                                    .attrs = &early,
                                    .numAttrs = limits_.overlaps && !std::exchange(first, false) ? 1U : 0U};
    alignas(16) std::array<std::byte, kMostArgumentBytes> aligned{};
    std::memcpy(aligned.data(), &run_[starts_[launch] + sizeof header], header.argument_bytes);
    std::array<void*, 2> arguments = {aligned.data(), &order};
    RETURN_IF_ERROR(Check(cudaLaunchKernelExC(&config, header.function, arguments.data()), "launching a GPU kernel"));
  }
  return OkStatus();
}

StatusOr<GraphExec> Queue::Capture() {
  constexpr std::string_view kAction = "capturing a CUDA graph";
  RETURN_IF_ERROR(Check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal), kAction));
  Status status = LaunchEach();
  cudaGraph_t captured = nullptr;
  status.Update(Check(cudaStreamEndCapture(stream_.get(), &captured), kAction));
  const Graph graph(captured);
  RETURN_IF_ERROR(status);
  cudaGraphExec_t ready = nullptr;
  RETURN_IF_ERROR(Check(cudaGraphInstantiate(&ready, graph.get(), 0), kAction));
  return GraphExec(ready);
}

Status Queue::Send() {
  if (remembered_launches_ > kMostRememberedLaunches) {
    graphs_.clear();  // the driver keeps one that is running until it has run
    remembered_launches_ = 0;
  }
  const auto [entry, is_new] = graphs_.try_emplace(run_);
  if (is_new) {
    remembered_launches_ += starts_.size();
    return LaunchEach();
  }
  if (!entry->second) {
    ASSIGN_OR_RETURN(entry->second, Capture());
  }
  return Check(cudaGraphLaunch(entry->second.get(), stream_.get()), "launching a CUDA graph");
}

cudaStream_t Queue::Flush() {
  Fail(Check(cudaSetDevice(index_), "selecting the GPU"));
  if (!starts_.empty() && !failed()) Fail(Send());
  Forget();
  return stream_.get();
}

void Queue::FlushOnce() {
  if (!failed()) Fail(LaunchEach());
  Forget();
}

void Queue::Forget() {
  run_.clear();
  starts_.clear();
  accesses_.clear();
}

void Queue::Drain() {
  Fail(Check(cudaStreamSynchronize(Flush()), "running GPU kernels"));
  run_limit_ = kFirstRunLaunches;
}

Status Queue::Finish() {
  Drain();
  pinned_used_ = 0;
  for (const auto& watch : watches_) watch->intact = false;
  return std::exchange(failure_, OkStatus());
}

std::byte* Queue::Pin(int64_t bytes) {
  bytes = RoundUp(bytes, 256);
  if (pinned_used_ + bytes > pinned_bytes_) {
    Drain();
    pinned_used_ = 0;
  }
  if (bytes > pinned_bytes_) {
    StatusOr<PinnedMemory> larger = AllocatePinned(std::max(bytes, kLeastPinnedBytes));
    if (!larger.ok()) {
      Fail(larger.status());
      unpinned_.resize(bytes);
      return unpinned_.data();
    }
    pinned_ = *std::move(larger);
    pinned_bytes_ = std::max(bytes, kLeastPinnedBytes);
  }
  return pinned_.get() + std::exchange(pinned_used_, pinned_used_ + bytes);
}

}  // namespace caravan::cuda
