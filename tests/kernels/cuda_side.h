// What the tests that compare a GPU with the CPU share.
#pragma once

#include <cmath>

#include "tests/support/devices.h"
#include "tests/support/random_matrix.h"
#include "tests/support/status.h"

namespace caravan::test {

using Floats = std::vector<float>;

// On the emulator, the tests that would take hours run at a smaller size.
#ifdef CARAVAN_EMULATED
inline constexpr bool kEmulated = true;
#else
inline constexpr bool kEmulated = false;
#endif

// A device, and what a test has put on it.
struct Side {
  std::unique_ptr<kernels::Device> device;
  Precision precision;
  bool hybrid = false;  // its experts are to stay in RAM
  std::vector<std::shared_ptr<void>> owned;

  template <class T>
  T& Keep(StatusOr<std::unique_ptr<T>> made) {
    return *static_cast<T*>(owned.emplace_back(Must(std::move(made))).get());
  }

  kernels::Rows Put(const Floats& values, int width, int decode_count = 0) {
    const kernels::Rows rows{Keep(device->Allocate(std::ssize(values))).data, static_cast<int>(values.size()) / width,
                             width, width, decode_count};
    device->Write(values, rows);
    return rows;
  }

  kernels::Rows Random(int count, int width, int seed, int decode_count = 0) {
    return Put(RandomFloats(count * width, seed), width, decode_count);
  }
  kernels::Rows Like(const kernels::Rows& rows, int width) {
    return Put(Floats(static_cast<size_t>(rows.count) * width, NAN), width, rows.decode_count);
  }
  const kernels::Weights& Place(const RandomMatrix& weights) {
    return Keep(device->Place({&weights.matrix(), 1}, precision));
  }

  Floats Get(const kernels::Rows& rows) const {
    Floats values(static_cast<size_t>(rows.count) * rows.width);
    EXPECT_OK(device->Read(rows, values));
    return values;
  }
};

// The largest relative L2 distance of a row.
inline double Distance(const Floats& actual, const Floats& expected, size_t width) {
  double worst = 0;
  for (size_t first = 0; first < expected.size(); first += width) {
    double error = 0;
    double size = 0;
    for (size_t i = first; i < first + width; ++i) {
      error += std::pow(double{actual[i]} - expected[i], 2);
      size += std::pow(double{expected[i]}, 2);
    }
    worst = std::isnan(error) ? INFINITY : std::max(worst, std::sqrt(error / size));
  }
  return worst;
}

}  // namespace caravan::test
