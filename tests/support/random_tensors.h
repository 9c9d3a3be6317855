// Seeded tensors of valid blocks. Link caravan_tiny_model.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/checkpoint_writer.h"

namespace caravan::test {

// Values have about this mean and spread. Only the float formats can have a mean other than 0.
struct Distribution {
  float mean = 0;
  float deviation = 1;
};

// The bytes depend only on the arguments. `format` is F32, F16, BF16, Q4_0 to Q8_0, or Q2_K to Q6_K.
TensorData RandomTensor(std::string name, std::string_view format, std::vector<int64_t> shape,
                        Distribution distribution, uint64_t seed);

}  // namespace caravan::test
