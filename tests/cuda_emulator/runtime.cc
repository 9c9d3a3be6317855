// The calls of CUDA's runtime library that the device makes, for one imaginary H100. With CARAVAN_EMULATE_SMALL set, it
// has two processors and a consumer card's shared memory, so that products take other shapes. CARAVAN_EMULATE_BLACKWELL
// gives it compute capability 12.0 (see cublas.cc), and CARAVAN_EMULATE_REFUSING has it refuse `loops`, or `overlap`
// within them.
//
// A WHILE node runs one iteration whenever the host asks whether its stream is idle, and the rest when the host waits.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/status.h"
#include "kernels/cuda/gpu/launch.h"
#include "tests/cuda_emulator/block.h"

namespace {

using caravan::kernels::cuda::LaunchMode;

// The ABI passes any struct of more than 16 bytes on the stack, so a kernel can be called with a longer one.
struct Arguments {
  std::array<std::byte, caravan::kernels::cuda::kMaxArgumentBytes> bytes;
};

struct Launch {
  cudaLaunchConfig_t config;
  caravan::kernels::cuda::Kernel<Arguments> kernel;
  Arguments arguments;
  LaunchMode mode;
};

struct While;

}  // namespace

struct CUstream_st {};
struct CUevent_st {};
struct CUgraph_st {
  std::vector<Launch> launches;
  std::shared_ptr<While> loop;  // in their place
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

struct While {
  unsigned initial = 0;  // at each launch; 0 if it keeps its value
  unsigned condition = 0;
  CUgraph_st body;
  cudaGraph_t bodies = &body;
};

const bool kSmall = std::getenv("CARAVAN_EMULATE_SMALL") != nullptr;
const size_t kSharedBytes = (kSmall ? 99 : 227) << 10;

// The members of a group run on threads of their own. Each has its own launches, and they take turns on the machine.
caravan::Mutex machine;
thread_local std::vector<Launch> waiting;  // concurrent launches that have not run yet
thread_local cudaGraph_t capture = nullptr;
thread_local std::shared_ptr<While> looping;

bool Refuses(std::string_view what) {
  const char* refused = std::getenv("CARAVAN_EMULATE_REFUSING");
  return refused != nullptr && refused == what;
}

void Run(const Launch& launch) {
  const caravan::MutexLock lock(machine);
  const dim3& grid = launch.config.gridDim;
  gridDim = {grid.x, grid.y, grid.z};
  blockDim = {launch.config.blockDim.x, 1, 1};
  for (unsigned block = 0; block < grid.x * grid.y * grid.z; ++block) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    caravan::emulator::RunBlock([&] { launch.kernel(launch.arguments, launch.mode); }, launch.config.dynamicSmemBytes);
  }
}

// Runs concurrent launches in reverse order, which exposes one that depends on another.
void RunWaiting() {
  for (; !waiting.empty(); waiting.pop_back()) Run(waiting.back());
}

void Submit(const Launch& launch) {
  if (launch.mode != LaunchMode::kConcurrent) RunWaiting();
  waiting.push_back(launch);
}

void RunIteration() {
  for (const Launch& launch : looping->body.launches) Submit(launch);
  RunWaiting();
  if (looping->condition == 0) looping = nullptr;
}

void EndLoop() {
  while (looping) RunIteration();
}

// Synchronizing during a stream capture fails, as it does on a real GPU.
cudaError_t Synchronize() {
  if (capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  EndLoop();
  RunWaiting();
  return cudaSuccess;
}

template <class T>
cudaError_t SetResult(T* out, std::type_identity_t<T> value) {
  *out = value;
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  if (config->dynamicSmemBytes > kSharedBytes || config->blockDim.x > 1024 || config->blockDim.x % 32 != 0 ||
      config->gridDim.y > 65535 || config->gridDim.z > 65535) {
    return cudaErrorInvalidValue;
  }
  const Launch launch{*config, reinterpret_cast<decltype(Launch::kernel)>(const_cast<void*>(function)),
                      *static_cast<Arguments*>(arguments[0]), *static_cast<LaunchMode*>(arguments[1])};
  EndLoop();
  capture != nullptr ? capture->launches.push_back(launch) : Submit(launch);
  return cudaSuccess;
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) { return SetResult(graph, new CUgraph_st); }

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return cudaGraphCreate(&capture, 0); }

cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t, cudaGraph_t graph, const cudaGraphNode_t*,
                                          const cudaGraphEdgeData*, size_t, cudaStreamCaptureMode) {
  return SetResult(&capture, graph);
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  return SetResult(graph, std::exchange(capture, nullptr));
}

cudaError_t cudaGraphConditionalHandleCreate(cudaGraphConditionalHandle* handle, cudaGraph_t graph, unsigned initial,
                                             unsigned flags) {
  if (Refuses("loops")) return cudaErrorNotSupported;
  graph->loop = std::make_shared<While>();
  graph->loop->initial = flags == cudaGraphCondAssignDefault ? initial : 0;
  return SetResult(handle, reinterpret_cast<uintptr_t>(graph->loop.get()));
}

cudaError_t cudaGraphAddNode(cudaGraphNode_t*, cudaGraph_t graph, const cudaGraphNode_t*,
#if CUDART_VERSION >= 13000
                             const cudaGraphEdgeData*,
#endif
                             size_t, cudaGraphNodeParams* params) {
  cudaConditionalNodeParams& node = params->conditional;
  if (params->type != cudaGraphNodeTypeConditional || node.type != cudaGraphCondTypeWhile || node.size != 1 ||
      node.handle != reinterpret_cast<uintptr_t>(graph->loop.get())) {
    return cudaErrorInvalidValue;
  }
  return SetResult(&node.phGraph_out, &graph->loop->bodies);
}

void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value) {
  CARAVAN_CHECK(looping && handle == reinterpret_cast<uintptr_t>(looping.get()));
  looping->condition = value;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  const auto overlaps = [](const Launch& launch) { return launch.config.numAttrs > 0; };
  if (graph->loop && Refuses("overlap") && std::ranges::any_of(graph->loop->body.launches, overlaps))
    return cudaErrorNotSupported;
  return SetResult(ready, new CUgraphExec_st{*graph});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  EndLoop();
  for (const Launch& launch : graph->launches) Submit(launch);
  if (graph->loop && graph->loop->initial != 0) {
    looping = graph->loop;
    looping->condition = looping->initial;
  }
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t) {
  if (looping) RunIteration();
  return looping ? cudaErrorNotReady : Synchronize();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  std::strcpy(properties->name, "emulator");
  properties->major = std::getenv("CARAVAN_EMULATE_BLACKWELL") != nullptr ? 12 : 9;
  properties->multiProcessorCount = kSmall ? 2 : 132;
  properties->sharedMemPerBlockOptin = kSharedBytes;
  properties->sharedMemPerMultiprocessor = kSharedBytes + 1024;
  properties->memoryBusWidth = 5120;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  const caravan::MutexLock lock(machine);
  return SetResult(data, caravan::emulator::AllocateGuarded(bytes));
}

cudaError_t cudaFree(void* data) {
  const caravan::MutexLock lock(machine);
  caravan::emulator::FreeGuarded(data);
  return cudaSuccess;
}

// clang-format off
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) { return cudaMalloc(data, bytes); }
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return SetResult(free, *total = size_t{16} << 30); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return Synchronize(); }
cudaError_t cudaMemcpyAsync(void* out, const void* in, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return Synchronize(), std::memcpy(out, in, bytes), cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return SetResult(stream, new CUstream_st); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return SetResult(event, new CUevent_st); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) { return SetResult(count, 1); }
cudaError_t cudaDeviceGetAttribute(int* memory_kilohertz, cudaDeviceAttr, int) {
  return SetResult(memory_kilohertz, 2619000);
}
const char* cudaGetErrorString(cudaError_t) { return "the emulated GPU refuses that"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceReset() { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
// clang-format on
