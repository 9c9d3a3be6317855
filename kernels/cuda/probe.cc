#include <cmath>
#include <numeric>

#include "kernels/cuda/device.h"
#include "kernels/cuda/runtime.h"

namespace caravan::kernels {
namespace {

using cuda::Check;

// Runs each kind of product kernel on numbers so small that its sums are exact.
Status CheckProducts(Device& device) {
  constexpr int kSide = 256;
  std::vector<float> values(size_t{kSide} * kSide);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 1009 % 9) - 4;
  const Matrix matrix{FindFormat("F32"), kSide, kSide, reinterpret_cast<const std::byte*>(values.data())};
  ASSIGN_OR_RETURN(const auto weights, device.Place({&matrix, 1}, Precision::kFast));
  ASSIGN_OR_RETURN(const auto buffer, device.Allocate(2 * std::ssize(values)));
  for (const auto& [tokens, decode_count] : {std::pair{6, 1}, {100, 20}}) {
    const Rows in{buffer->data, tokens, kSide, kSide, decode_count};
    const Rows out{in[kSide], tokens, kSide, kSide, decode_count};
    std::vector<float> sums(static_cast<size_t>(tokens) * kSide);
    device.Write(std::span(values).first(sums.size()), in);
    device.Project(in, {{*weights, out}});
    RETURN_IF_ERROR(device.Read(out, sums));
    for (size_t i = 0; i < sums.size(); ++i) {
      const float* token = &values[i / kSide * kSide];
      if (sums[i] != std::inner_product(token, token + kSide, &values[i % kSide * kSide], 0.0F)) {
        return Error(StatusCode::kInternal, "a test product came out wrong");
      }
    }
  }
  return OkStatus();
}

StatusOr<GpuInfo> Probe(int index) {
  ASSIGN_OR_RETURN(const auto device, MakeCudaDevice({.index = index}));
  constexpr std::string_view kAction = "describing the GPU";
  cudaDeviceProp properties{};
  int kilohertz = 0;
  size_t free = 0;
  size_t total = 0;
  RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, index), kAction));
  RETURN_IF_ERROR(Check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, index), kAction));
  RETURN_IF_ERROR(Check(cudaMemGetInfo(&free, &total), kAction));
  if (const Status status = CheckProducts(*device); !status.ok()) {
    return Error(status.code(), "GPU {} ({}): {}; check that CARAVAN_CUDA_ARCHITECTURES had {}{} in the build", index,
                 properties.name, Message(status), properties.major, properties.minor);
  }
  return GpuInfo{index, static_cast<int64_t>(free), 2e3 * kilohertz * properties.memoryBusWidth / 8,
                 properties.major == 9};
}

}  // namespace

StatusOr<std::vector<GpuInfo>> ProbeGpus() {
  ASSIGN_OR_RETURN(const int count, cuda::CountGpus());
  std::vector<GpuInfo> gpus;
  Status failure = Error(StatusCode::kFailedPrecondition, "there is no GPU; add one");
  for (int index = 0; index < count; ++index) {
    const StatusOr<GpuInfo> gpu = Probe(index);
    cudaDeviceReset();  // ends this process's context, which takes memory
    if (gpu.ok()) gpus.push_back(*gpu);
    if (!gpu.ok()) failure = gpu.status();
  }
  if (gpus.empty()) return failure;
  return gpus;
}

}  // namespace caravan::kernels
