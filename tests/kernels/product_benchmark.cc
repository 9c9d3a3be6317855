// Each format's products at a real width, as a share of this machine's read rate and int8 peak.
//
//   product_benchmark [--benchmark_filter=Q4_K/] [THREADS]

#include <benchmark/benchmark.h>

#include <cstring>
#include <string>
#include <thread>

#include "kernels/cpu/device.h"
#include "kernels/cpu/probe.h"
#include "tests/support/random_matrix.h"

namespace caravan::test {
namespace {

using namespace kernels;

constexpr int kRows = 2048;
constexpr int kCols = 7168;
constexpr int64_t kWorkingSet = 500'000'000;  // so that weights come from memory, not from a cache

struct Limits {
  int threads;
  double read_rate = MeasureReadRate(threads);
  double int8_peak = MeasureInt8Peak(threads);
};

void Multiply(benchmark::State& state, const Format* format, const Limits& limits) {
  const int tokens = static_cast<int>(state.range());
  const std::unique_ptr<Device> device = MakeCpuDevice(limits.threads).value();
  const RandomMatrix random(*format, kRows, kCols, 1);
  const int64_t bytes = kRows * format->RowBytes(kCols);
  static cpu::Memory memory;
  auto* copy = memory.ReserveScratch<std::byte>(kWorkingSet);
  std::vector<std::unique_ptr<Weights>> copies;
  for (int64_t offset = 0; offset + bytes <= kWorkingSet; offset += bytes) {
    Matrix matrix = random.matrix();
    matrix.values = static_cast<std::byte*>(std::memcpy(copy + offset, matrix.values, bytes));
    copies.push_back(device->Place({&matrix, 1}, Precision::kFast).value());
  }
  std::vector<float> in(int64_t{tokens} * kCols, 0.5F);
  std::vector<float> out(int64_t{tokens} * kRows);
  for (size_t iteration = 0; state.KeepRunning(); ++iteration) {
    device->Project({in.data(), tokens, kCols, kCols},
                    {{*copies[iteration % copies.size()], {out.data(), tokens, kRows, kRows}}});
  }
  const auto rate = [&](double amount) {
    return benchmark::Counter(amount, benchmark::Counter::kIsIterationInvariantRate);
  };
  state.counters["read_percent"] = rate(100 * static_cast<double>(bytes) / limits.read_rate);
  state.counters["peak_percent"] = rate(200.0 * kRows * kCols * tokens / limits.int8_peak);
}

}  // namespace
}  // namespace caravan::test

int main(int argc, char** argv) {
  using namespace caravan;
  using namespace caravan::kernels;
  benchmark::Initialize(&argc, argv);
  const test::Limits limits{argc > 1 ? std::stoi(argv[1]) : static_cast<int>(std::thread::hardware_concurrency())};
  benchmark::AddCustomContext("limits", fmt::format("{} threads read {:.1f} GB/s and compute {:.0f} int8 GOP/s",
                                                    limits.threads, limits.read_rate / 1e9, limits.int8_peak / 1e9));
  for (const Format& format : AllFormats()) {
    auto* run = benchmark::RegisterBenchmark(std::string(format.name).c_str(), test::Multiply, &format, limits);
    run->Arg(1)->Arg(2)->Arg(16)->Arg(256)->UseRealTime()->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
