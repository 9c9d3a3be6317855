// The calls of CUDA's runtime library that the device makes, for one imaginary H100. With CARAVAN_EMULATE_SMALL set, it
// has two processors and a consumer card's shared memory, so that products take other shapes.

#include <cuda_runtime_api.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "kernels/cuda/gpu/launch.h"
#include "tests/cuda_emulator/block.h"

namespace {

using caravan::cuda::Order;

// The ABI passes any struct of more than 16 bytes on the stack, so a kernel can be called with a longer one.
struct Arguments {
  std::array<std::byte, caravan::cuda::kMostArgumentBytes> bytes;
};

struct Launch {
  cudaLaunchConfig_t config;
  caravan::cuda::Kernel<Arguments> kernel;
  Arguments arguments;
  Order order;
};

const bool kSmall = std::getenv("CARAVAN_EMULATE_SMALL") != nullptr;
const size_t kSharedBytes = (kSmall ? 99 : 227) << 10;

// The members of a group run on threads of their own. Each has its own launches, and they take turns on the machine.
std::mutex machine;
thread_local std::vector<Launch> waiting;  // beside each other
thread_local std::unique_ptr<std::vector<Launch>> capture;

void Run(const Launch& launch) {
  const std::lock_guard lock(machine);
  const dim3& grid = launch.config.gridDim;
  gridDim = {grid.x, grid.y, grid.z};
  blockDim = {launch.config.blockDim.x, 1, 1};
  for (unsigned block = 0; block < grid.x * grid.y * grid.z; ++block) {
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    caravan::emulator::RunBlock([&] { launch.kernel(launch.arguments, launch.order); }, launch.config.dynamicSmemBytes);
  }
}

// Last first, which shows up a launch that needs another beside it.
void RunWaiting() {
  for (; !waiting.empty(); waiting.pop_back()) Run(waiting.back());
}

void Submit(const Launch& launch) {
  if (launch.order != Order::kBeside) RunWaiting();
  waiting.push_back(launch);
}

template <class T>
cudaError_t Give(T* out, std::type_identity_t<T> value) {
  *out = value;
  return cudaSuccess;
}

}  // namespace

struct CUstream_st {};
struct CUevent_st {};
struct CUgraph_st : std::vector<Launch> {};
struct CUgraphExec_st : std::vector<Launch> {};

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  if (config->dynamicSmemBytes > kSharedBytes || config->blockDim.x > 1024 || config->blockDim.x % 32 != 0 ||
      config->gridDim.y > 65535 || config->gridDim.z > 65535) {
    return cudaErrorInvalidValue;
  }
  const Launch launch{*config, reinterpret_cast<decltype(Launch::kernel)>(function),
                      *static_cast<Arguments*>(arguments[0]), *static_cast<Order*>(arguments[1])};
  capture ? capture->push_back(launch) : Submit(launch);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  capture = std::make_unique<std::vector<Launch>>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  return Give(graph, new CUgraph_st{*std::exchange(capture, nullptr)});
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  return Give(ready, new CUgraphExec_st{*graph});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  for (const Launch& launch : *graph) Submit(launch);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  std::strcpy(properties->name, "emulator");
  properties->major = 9;
  properties->multiProcessorCount = kSmall ? 2 : 132;
  properties->sharedMemPerBlockOptin = kSharedBytes;
  properties->sharedMemPerMultiprocessor = kSharedBytes + 1024;
  properties->memoryBusWidth = 5120;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  const std::lock_guard lock(machine);
  return Give(data, caravan::emulator::AllocateGuarded(bytes));
}

cudaError_t cudaFree(void* data) {
  const std::lock_guard lock(machine);
  caravan::emulator::FreeGuarded(data);
  return cudaSuccess;
}

// clang-format off
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) { return cudaMalloc(data, bytes); }
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return Give(free, *total = size_t{16} << 30); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return RunWaiting(), cudaSuccess; }
cudaError_t cudaMemcpyAsync(void* out, const void* in, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return RunWaiting(), std::memcpy(out, in, bytes), cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return Give(stream, new CUstream_st); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return Give(event, new CUevent_st); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) { return Give(count, 1); }
cudaError_t cudaDeviceGetAttribute(int* memory_kilohertz, cudaDeviceAttr, int) { return Give(memory_kilohertz, 2619000); }
const char* cudaGetErrorString(cudaError_t) { return "a launch is beyond the GPU's limits"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceReset() { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*) { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
// clang-format on
