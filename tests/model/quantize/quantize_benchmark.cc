// Each quantizer's speed on one core, and the share of normal values' squares that it loses.

#include <benchmark/benchmark.h>

#include <random>
#include <string>

#include "kernels/quantize/quantize.h"

namespace caravan {
namespace {

using namespace kernels;

void Quantize(benchmark::State& state, const Format* format) {
  constexpr int kRows = 64, kCols = 7168;
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<float> values(size_t{kRows} * kCols);
  for (float& value : values) value = normal(random);
  std::vector<std::byte> bytes(kRows * format->RowBytes(kCols));
  for ([[maybe_unused]] const auto round : state) CARAVAN_CHECK(QuantizeRows(*format, values, kCols, bytes.data()));

  double lost = 0, all = 0;
  for (size_t i = 0; const double decoded : DecodeMatrix({format, kRows, kCols, bytes.data()})) {
    const double value = values[i++];
    lost += (decoded - value) * (decoded - value);
    all += value * value;
  }
  state.counters["error"] = lost / all;
  state.SetItemsProcessed(state.iterations() * std::ssize(values));
}

}  // namespace
}  // namespace caravan

int main(int argc, char** argv) {
  for (const caravan::kernels::Format* format : caravan::kernels::QuantizedFormats()) {
    benchmark::RegisterBenchmark(std::string(format->name).c_str(), caravan::Quantize, format);
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
