#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>

#include "kernels/cpu/isa.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace kernels;

TEST(ThreadPoolTest, RunsEveryTaskOnceEvenWithMoreThreadsThanCores) {
  for (const int threads : {1, 2, 13}) {
    cpu::ThreadPool pool(threads);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(round % 41);
      std::vector<std::atomic<bool>> busy(threads);
      pool.ForEach(round % 41, [&](int task, int thread) {
        runs[task] += busy[thread].exchange(true) ? 100 : 1;
        busy[thread] = false;
      });
      ASSERT_THAT(runs, testing::Each(1));
    }
  }
}

TEST(IsaTest, TheEnvironmentCapsTheChoice) {
  setenv("CARAVAN_ISA", "scalar", 1);
  EXPECT_EQ(Must(cpu::ChooseIsa()).name, "scalar");
  setenv("CARAVAN_ISA", "amx", 1);
  EXPECT_EQ(Must(cpu::ChooseIsa()).name, cpu::SupportedIsas().back().name);
  setenv("CARAVAN_ISA", "sse", 1);
  EXPECT_THAT(cpu::ChooseIsa(), FailsWith("use scalar, avx2, avx512 or amx"));
  unsetenv("CARAVAN_ISA");
}

}  // namespace
}  // namespace caravan::test
