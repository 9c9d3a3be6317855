#include "kernels/cpu/probe.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "kernels/cpu/isa.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/thread_pool.h"

namespace caravan::kernels {
namespace {

// The best rate of several rounds, in each of which every thread does `amount` of work.
double BestRate(cpu::ThreadPool& pool, int64_t amount, const auto& work) {
  constexpr int kRounds = 10;
  const cpu::Kernels kernels = cpu::ChooseIsa().value_or(cpu::SupportedIsas().back()).kernels;
  double best = 0;
  std::atomic<uint32_t> sink = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    pool.ForEach(pool.size(), [&](int part, int /*thread*/) { sink += work(kernels, part); });
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(amount) * pool.size() / took.count());
  }
  return best;
}

}  // namespace

double MeasureReadRate(int threads) {
  // Far more than the caches that these threads can reach.
  const int64_t bytes = std::max<int64_t>((int64_t{1} << 30) / threads, 64 << 20);
  cpu::ThreadPool pool(threads);
  cpu::Memory memory;
  auto* data = memory.ReserveScratch<std::byte>(bytes * threads);
  pool.ForEach(threads, [&](int part, int /*thread*/) { std::memset(data + part * bytes, 1, bytes); });
  return BestRate(pool, bytes, [&](const cpu::Kernels& kernels, int part) {
    return kernels.read_memory(data + part * bytes, bytes);
  });
}

double MeasureInt8Peak(int threads) {
  constexpr int64_t kMultiplyAdds = 4'000'000'000;
  cpu::ThreadPool pool(threads);
  return 2 * BestRate(pool, kMultiplyAdds,
                      [](const cpu::Kernels& kernels, int /*part*/) { return kernels.multiply_int8(kMultiplyAdds); });
}

}  // namespace caravan::kernels
