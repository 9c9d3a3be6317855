#include "kernels/cuda/queue/queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "kernels/cuda/gpu/loop.h"

namespace caravan::kernels::cuda {
namespace {

constexpr int64_t kMinPinnedBytes = 16 << 20;

// Makes `graph` run the graph that is returned, once and then for as long as `condition` is left set.
StatusOr<cudaGraph_t> AddWhile(cudaGraph_t graph, cudaGraphConditionalHandle& condition) {
  constexpr std::string_view kAction = "making a conditional CUDA graph";
  RETURN_IF_ERROR(Check(cudaGraphConditionalHandleCreate(&condition, graph, 1, cudaGraphCondAssignDefault), kAction));
  cudaGraphNodeParams params = {};
  params.type = cudaGraphNodeTypeConditional;
  params.conditional.handle = condition;
  params.conditional.type = cudaGraphCondTypeWhile;
  params.conditional.size = 1;
  cudaGraphNode_t node = nullptr;
#if CUDART_VERSION >= 13000
  RETURN_IF_ERROR(Check(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &params), kAction));
#else
  RETURN_IF_ERROR(Check(cudaGraphAddNode(&node, graph, nullptr, 0, &params), kAction));
#endif
  return params.conditional.phGraph_out[0];
}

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
                    static_cast<int>(properties.sharedMemPerMultiprocessor), properties.major >= 9,
                    properties.major >= 10};
  return queue;
}

void Queue::Record(const Header& header, const void* arguments, const Access& access) {
  if (header.grid.x == 0 || header.grid.y == 0 || header.grid.z == 0) return;
  for (const auto& watch : watches_) {
    watch->unchanged = watch->unchanged && !access.Writes(watch->regions[0]) && !access.Writes(watch->regions[1]);
  }
  starts_.push_back(run_.size());
  run_.append(reinterpret_cast<const char*>(&header), sizeof header);
  run_.append(static_cast<const char*>(arguments), header.argument_bytes);
  accesses_.push_back(access);
  if (!defer_flush_ && starts_.size() >= run_limit_) {
    run_limit_ = std::min(8 * run_limit_, kMaxCachedLaunches / 16);
    Flush();
  }
}

// Every kernel gets the same shared memory carveout, since kernels with different carveouts cannot share an SM.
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

Queue::Header Queue::HeaderOf(size_t launch) const {
  Header header{};
  std::memcpy(&header, &run_[starts_[launch]], sizeof header);
  return header;
}

Status Queue::LaunchEach(bool overlap) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  bool first = true;  // the first launch waits for the whole previous run
  for (auto [launch, mode] : Schedule(accesses_)) {
    const Header header = HeaderOf(launch);
    RETURN_IF_ERROR(Prepare(header.function));
    const Grid& grid = header.grid;
    const cudaLaunchConfig_t config{.gridDim = dim3(grid.x, grid.y, grid.z),
                                    .blockDim = dim3(grid.threads),
                                    .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                    .stream = stream_.get(),
                                    .attrs = &early,
                                    .numAttrs = overlap && !std::exchange(first, false) ? 1U : 0U};
    alignas(16) std::array<std::byte, kMaxArgumentBytes> aligned{};
    std::memcpy(aligned.data(), &run_[starts_[launch] + sizeof header], header.argument_bytes);
    std::array<void*, 2> arguments = {aligned.data(), &mode};
    RETURN_IF_ERROR(Check(cudaLaunchKernelExC(&config, header.function, arguments.data()), "launching a GPU kernel"));
  }
  return OkStatus();
}

StatusOr<GraphExec> Queue::Capture() {
  constexpr std::string_view kAction = "capturing a CUDA graph";
  RETURN_IF_ERROR(Check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal), kAction));
  Status status = LaunchEach(limits_.has_dependent_launch);
  cudaGraph_t captured = nullptr;
  status.Update(Check(cudaStreamEndCapture(stream_.get(), &captured), kAction));
  const Graph graph(captured);
  RETURN_IF_ERROR(status);
  cudaGraphExec_t ready = nullptr;
  RETURN_IF_ERROR(Check(cudaGraphInstantiate(&ready, graph.get(), 0), kAction));
  return GraphExec(ready);
}

Status Queue::Send() {
  CachedGraph* const replay = graphs_.Find(run_, starts_.size());  // the driver keeps an evicted graph until it has run
  if (replay == nullptr) return LaunchEach(limits_.has_dependent_launch);
  if (!replay->ready) {
    ASSIGN_OR_RETURN(replay->ready, Capture());
  }
  return Check(cudaGraphLaunch(replay->ready.get(), stream_.get()), "launching a CUDA graph");
}

// Records the launches of `record` without sending them. Returns false if anything asked for a flush meanwhile, as
// Memory does before it reallocates. The watches are invalidated, so the run reuses nothing from earlier launches.
bool Queue::RecordWithoutFlush(const std::function<void()>& record) {
  Flush();
  InvalidateWatches();
  defer_flush_ = true;
  flush_requested_ = false;
  record();
  defer_flush_ = false;
  InvalidateWatches();
  return !flush_requested_;
}

void Queue::DryRun(const std::function<void()>& record) {
  RecordWithoutFlush(record);
  ClearRun();
}

StatusOr<Queue::CachedGraph> Queue::CaptureLoop(const int* more, bool overlap) {
  constexpr std::string_view kAction = "capturing a conditional CUDA graph";
  CachedGraph replay;
  cudaGraph_t graph = nullptr;
  RETURN_IF_ERROR(Check(cudaGraphCreate(&graph, 0), kAction));
  replay.graph.reset(graph);
  cudaGraphConditionalHandle condition = 0;
  ASSIGN_OR_RETURN(cudaGraph_t body, AddWhile(graph, condition));

  const RepeatArgs last{condition, more};
  std::memcpy(&run_[starts_.back() + sizeof(Header)], &last, sizeof last);
  for (size_t launch = 0; launch < starts_.size(); ++launch) RETURN_IF_ERROR(Prepare(HeaderOf(launch).function));
  RETURN_IF_ERROR(
      Check(cudaStreamBeginCaptureToGraph(stream_.get(), body, nullptr, nullptr, 0, cudaStreamCaptureModeThreadLocal),
            kAction));
  Status status = LaunchEach(overlap);
  status.Update(Check(cudaStreamEndCapture(stream_.get(), &body), kAction));
  RETURN_IF_ERROR(status);
  cudaGraphExec_t ready = nullptr;
  RETURN_IF_ERROR(Check(cudaGraphInstantiate(&ready, graph, 0), kAction));
  replay.ready.reset(ready);
  return replay;
}

Status Queue::SendLoop(const int* more) {
  graphs_.Find(run_, starts_.size());  // look it up twice: a loop needs a graph even on first use
  CachedGraph& replay = *graphs_.Find(run_, starts_.size());
  if (!replay.ready) {
    // CUDA's manual does not say whether the kernels of a conditional node may overlap.
    StatusOr<CachedGraph> captured = CaptureLoop(more, limits_.has_dependent_launch);
    if (!captured.ok() && limits_.has_dependent_launch) captured = CaptureLoop(more, false);
    ASSIGN_OR_RETURN(replay, std::move(captured));
  }
  return Check(cudaGraphLaunch(replay.ready.get(), stream_.get()), "launching a conditional CUDA graph");
}

Status Queue::Repeat(const std::function<void()>& record, const int* more) {
  DryRun(record);
  const bool whole = RecordWithoutFlush([&] {
    record();
    Launch(kRepeatKernel, {1, 1, 1, kWarp}, {.condition = 0, .more = more}, Access::Everything());
  });
  Status status = failure_;
  if (!whole) status.Update(Error(StatusCode::kInternal, "an iteration of the loop needs the host"));
  if (status.ok()) status = SendLoop(more);
  ClearRun();
  return status;
}

bool Queue::Busy() {
  const cudaError_t error = cudaStreamQuery(stream_.get());
  if (error != cudaErrorNotReady) Fail(Check(error, "running GPU kernels"));
  return error == cudaErrorNotReady;
}

cudaStream_t Queue::Flush() {
  Fail(Check(cudaSetDevice(index_), "selecting the GPU"));
  flush_requested_ = true;
  if (defer_flush_) return stream_.get();
  if (!starts_.empty() && !failed()) Fail(Send());
  ClearRun();
  return stream_.get();
}

void Queue::FlushWithoutGraph() {
  CARAVAN_CHECK(!defer_flush_);
  if (!failed()) Fail(LaunchEach(limits_.has_dependent_launch));
  ClearRun();
}

void Queue::ClearRun() {
  run_.clear();
  starts_.clear();
  accesses_.clear();
}

void Queue::InvalidateWatches() {
  for (const auto& watch : watches_) watch->unchanged = false;
}

// After a fault in work that was sent, CUDA fails every call until the process ends. That outranks any other failure.
void Queue::Drain() {
  ++syncs_;
  const Status fault = Check(cudaStreamSynchronize(Flush()), "running GPU kernels");
  if (!fault.ok()) failure_ = Error(StatusCode::kAborted, "GPU {} has failed while {}", index_, Message(fault));
  run_limit_ = kFirstRunLaunches;
}

Status Queue::Finish() {
  Drain();
  pinned_used_ = 0;
  InvalidateWatches();
  return std::exchange(failure_, OkStatus());
}

std::byte* Queue::PinnedScratch(int64_t bytes) {
  bytes = RoundUp(bytes, 256);
  if (pinned_used_ + bytes > pinned_bytes_) {
    Drain();
    pinned_used_ = 0;
  }
  if (bytes > pinned_bytes_) {
    StatusOr<PinnedMemory> larger = AllocatePinned(std::max(bytes, kMinPinnedBytes));
    if (!larger.ok()) {
      Fail(larger.status());
      unpinned_.resize(bytes);
      return unpinned_.data();
    }
    pinned_ = *std::move(larger);
    pinned_bytes_ = std::max(bytes, kMinPinnedBytes);
  }
  return pinned_.get() + std::exchange(pinned_used_, pinned_used_ + bytes);
}

}  // namespace caravan::kernels::cuda
