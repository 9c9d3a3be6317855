#include "tests/support/devices.h"

#include <algorithm>
#include <limits>
#include <random>

#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"
#include "tests/support/status.h"

namespace caravan::test {

using namespace kernels;

std::vector<DeviceMaker> AllDevices() {
  std::vector<DeviceMaker> makers;
  for (const cpu::Isa& isa : cpu::SupportedIsas()) {
    makers.push_back({std::string(isa.name), [&isa](int threads) -> StatusOr<std::unique_ptr<Device>> {
                        return std::make_unique<CpuDevice>(isa, threads);
                      }});
    std::ranges::replace(makers.back().name, '-', '_');
  }
  const auto cuda = [](int threads) { return MakeCudaDevice({.threads = threads}); };
  makers.push_back({"cuda", cuda});
  makers.push_back({"cuda_hybrid", cuda, /*hybrid=*/true});
  return makers;
}

void DeviceTest::SetUp() {
  StatusOr<std::unique_ptr<Device>> made = GetParam().make(2);
  if (!made.ok()) GTEST_SKIP() << made.status();
  device_ = *std::move(made);
}

void DeviceTest::Restart(int threads) {
  buffers_.clear();
  device_ = Must(GetParam().make(threads));
}

Rows DeviceTest::Poisoned(int count, int width, Phase phase) {
  const int stride = width + 32;
  float* data = buffers_.emplace_back(Must(device_->Allocate(int64_t{count + 1} * stride)))->data;
  const std::vector<float> poison(int64_t{count} * stride, std::numeric_limits<float>::quiet_NaN());
  device_->Write(poison, {data, count, stride, stride});
  return {data, count, width, stride, phase == Phase::kDecode ? count : 0};
}

Rows DeviceTest::Upload(const std::vector<float>& values, int width, Phase phase) {
  const Rows rows = Poisoned(static_cast<int>(values.size()) / width, width, phase);
  device_->Write(values, rows);
  return rows;
}

ExpertChoices DeviceTest::Route(Rows logits, const float* bias, const Routing& routing) {
  const auto without_gaps = [&] {
    Rows rows = Poisoned(logits.count, routing.top_k);
    rows.stride = rows.width;
    return rows;
  };
  const ExpertChoices choices{without_gaps(), without_gaps()};
  device_->Route(logits, bias, routing, choices);
  return choices;
}

std::vector<float> DeviceTest::Download(Rows rows) {
  std::vector<float> values(int64_t{rows.count} * rows.width);
  EXPECT_OK(device_->Read(rows, values));
  return values;
}

std::vector<float> RandomFloats(int count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

}  // namespace caravan::test
