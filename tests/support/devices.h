// Every device that this machine can run, and host arrays mirrored on one. Link caravan_test_devices.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace caravan::test {

struct DeviceMaker {
  std::string name;
  std::function<StatusOr<std::unique_ptr<kernels::Device>>(int threads)> make;  // fails if it is absent
  bool hybrid = false;                                                          // its experts are to stay in RAM
};

inline void PrintTo(const DeviceMaker& maker, std::ostream* out) { *out << maker.name; }

std::vector<DeviceMaker> AllDevices();

// Runs once on each device, and skips those that are absent.
class DeviceTest : public testing::TestWithParam<DeviceMaker> {
 protected:
  void SetUp() override;

  // Replaces the device, which must hold nothing but arrays.
  void Restart(int threads);

  // Rows have a gap of NaN after them, so that a stride cannot pass for a width.
  kernels::Rows Upload(const std::vector<float>& values, int width, Phase phase = Phase::kPrefill);
  kernels::Rows Poisoned(int count, int width, Phase phase = Phase::kPrefill);
  kernels::ExpertChoices Route(kernels::Rows logits, const float* bias, const kernels::Routing& routing);
  std::vector<float> Download(kernels::Rows rows);

  std::unique_ptr<kernels::Device> device_;

 private:
  std::vector<std::unique_ptr<kernels::Buffer>> buffers_;
};

// Standard normal values.
std::vector<float> RandomFloats(int count, uint64_t seed);

}  // namespace caravan::test

#define INSTANTIATE_FOR_ALL_DEVICES(suite)                                              \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(::caravan::test::AllDevices()), \
                           testing::PrintToStringParamName())
