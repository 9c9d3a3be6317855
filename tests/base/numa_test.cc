#include "base/system/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <numeric>
#include <thread>

#include "base/system/machine.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

constexpr int64_t kGB = 1'000'000'000;

std::vector<int> FirstCpus(int count) {
  std::vector<int> cpus(count);
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

TEST(Topology, EachSocketHasItsCpusAndMemory) {
  const Topology topology = ReadTopology(FirstCpus(8), "pack:2 [numa(memory=64000000000)] core:2 pu:2");
  EXPECT_THAT(topology.cores, ElementsAre(ElementsAre(0, 1), ElementsAre(2, 3), ElementsAre(4, 5), ElementsAre(6, 7)));
  EXPECT_THAT(topology.numa_nodes,
              ElementsAre(NumaNode{0, 64 * kGB, {0, 1, 2, 3}}, NumaNode{1, 64 * kGB, {4, 5, 6, 7}}));
  EXPECT_EQ(topology.memory_bytes, 128 * kGB);
}

TEST(Topology, ANodeWithoutAllowedCpusIsLeftOut) {
  const Topology topology = ReadTopology(std::vector{2, 3, 6}, "pack:4 [numa(memory=1000000000)] core:2 pu:1");
  EXPECT_THAT(topology.numa_nodes, ElementsAre(NumaNode{1, kGB, {2, 3}}, NumaNode{3, kGB, {6}}));
}

TEST(Topology, ANodeOfMemoryAloneAddsOnlyItsMemory) {
  for (const char* description : {"pack:2 [numa(memory=1000000000)] [numa(memory=4000000000)] core:2 pu:1",
                                  "[numa(memory=8000000000)] pack:2 [numa(memory=1000000000)] core:2 pu:1"}) {
    const Topology topology = ReadTopology(FirstCpus(4), description);
    ASSERT_THAT(topology.numa_nodes, SizeIs(2)) << description;
    EXPECT_EQ(topology.numa_nodes[1].memory_bytes, kGB);
    EXPECT_THAT(topology.numa_nodes[1].cpus, ElementsAre(2, 3));
    EXPECT_EQ(topology.memory_bytes, 10 * kGB);
  }
}

// A container may forbid the system calls, and the error must then say so.
void ExpectDoneOrForbidden(const Status& status) {
  if (!status.ok()) {
    EXPECT_THAT(status, ::testing::AnyOf(FailsWith("not permitted"), FailsWith("not implemented")));
  }
}

TEST(Numa, PagesGoToTheNodeThatIsAskedFor) {
  const std::vector<NumaNode> nodes = ProbeMachine().numa_nodes;
  const int node = nodes.empty() ? 0 : nodes.back().index;
  const std::vector<std::byte> bytes(5 << 20, std::byte{1});
  const Status moved = MoveToNumaNode(std::span(bytes).subspan(1), node);
  ExpectDoneOrForbidden(moved);
  int found = -1;
  if (moved.ok() && syscall(SYS_get_mempolicy, &found, nullptr, 0, &bytes.back(), MPOL_F_NODE | MPOL_F_ADDR) == 0) {
    EXPECT_EQ(found, node);
  }
  std::jthread([node] { ExpectDoneOrForbidden(PreferNumaNode(node)); }).join();

  EXPECT_THAT(MoveToNumaNode(bytes, 1000), FailsWith("NUMA node 1000"));
  EXPECT_THAT(PreferNumaNode(1000), FailsWith("NUMA node 1000"));
}

}  // namespace
}  // namespace caravan::test
