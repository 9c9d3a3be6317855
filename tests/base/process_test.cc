// This process, its children and its share of the machine.

#include "base/system/process.h"

#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/system/interrupt.h"
#include "base/system/machine.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using ::testing::ElementsAre;

constexpr std::chrono::minutes kTimeout(2);

TEST(Process, PassesArgumentsAndEnvironmentAsText) {
  Process child = Must(Process::Spawn({"/bin/sh", "-c", R"(printf '%s|%s' "$0" "$HOME"; exit 3)", "a b; $(c)"},
                                      {.environment = {"HOME=elsewhere"}}));
  EXPECT_EQ(child.Wait(kTimeout).value().Describe(), "exited with status 3");
  EXPECT_EQ(child.Output(), "a b; $(c)|elsewhere");
}

TEST(Process, TellsOfTheSignalThatEndedIt) {
  Process child = Must(Process::Spawn({"/bin/sleep", "600"}));
  EXPECT_FALSE(child.Wait().has_value());
  EXPECT_EQ(getpgid(child.pid()), child.pid());
  child.Signal(SIGTERM);
  EXPECT_EQ(child.Wait(kTimeout).value().signal, SIGTERM);
}

TEST(Process, EndsWithItsOwner) {
  const pid_t pid = Must(Process::Spawn({"/bin/sleep", "600"})).pid();
  EXPECT_FALSE(std::filesystem::exists(fmt::format("/proc/{}", pid)));
  EXPECT_EQ(ResidentBytes(pid), 0);
  EXPECT_GT(ResidentBytes(getpid()), 1'000'000);
}

TEST(Process, NamesAProgramThatCannotStart) {
  EXPECT_THAT(Process::Spawn({"/no/such/program"}), FailsWith("cannot start /no/such/program: No such file"));
}

TEST(Interrupt, TheInnermostTakesTheSignal) {
  const Interrupt outer;
  {
    const Interrupt inner;
    raise(SIGINT);
    EXPECT_EQ(inner.signal(), SIGINT);
  }
  EXPECT_FALSE(outer.raised());
  raise(SIGTERM);
  EXPECT_EQ(outer.signal(), SIGTERM);
}

TEST(Machine, RespectsAffinity) {
  const int cpu = AllowedCpus().back();
  std::jthread([cpu] {
    ASSERT_OK(PinThread({&cpu, 1}));
    const Machine machine = ProbeMachine();
    EXPECT_THAT(machine.cores, ElementsAre(ElementsAre(cpu)));
    EXPECT_EQ(machine.usable_cores, 1);
    EXPECT_LT(machine.memory_bytes, machine.total_bytes);
  }).join();
}

CgroupLimits LimitsOf(std::string_view membership, std::initializer_list<std::pair<const char*, const char*>> files) {
  const TempDir mount;
  WriteFile(mount / "membership", membership);
  for (const auto& [name, contents] : files) {
    std::filesystem::create_directories((mount / name).parent_path());
    WriteFile(mount / name, contents);
  }
  return ReadCgroupLimits(mount / "membership", mount.path());
}

TEST(Cgroup, TheTightestAncestorCounts) {
  const CgroupLimits limits = LimitsOf("0::/slice/job\n", {{"slice/memory.max", "4000\n"},
                                                           {"slice/cpu.max", "max 100000\n"},
                                                           {"slice/job/memory.max", "max\n"},
                                                           {"slice/job/cpu.max", "250000 100000\n"}});
  EXPECT_EQ(limits.memory_bytes, 4000);
  EXPECT_EQ(limits.cores, 2.5);
}

TEST(Cgroup, AContainerOfVersionOneSeesItsOwnGroupAtTheRoot) {
  const CgroupLimits limits =
      LimitsOf("4:memory:/docker/1f\n1:cpu,cpuacct:/docker/1f\n", {{"memory/memory.limit_in_bytes", "5000\n"},
                                                                   {"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
                                                                   {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.memory_bytes, 5000);
  EXPECT_EQ(limits.cores, std::nullopt);
}

}  // namespace
}  // namespace caravan::test
