#include "base/system/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <vector>

namespace caravan {

Status PreferNumaNode(int node) {
  constexpr int kWordBits = sizeof(uint64_t) * CHAR_BIT;
  std::vector<uint64_t> mask(node / kWordBits + 1);
  mask.back() = uint64_t{1} << (node % kWordBits);
  // set_mempolicy reads one bit fewer than its `maxnode` argument.
  if (syscall(SYS_set_mempolicy, MPOL_PREFERRED, mask.data(), mask.size() * kWordBits + 1) == 0) return OkStatus();
  return SystemError(fmt::format("cannot prefer the memory of NUMA node {}", node));
}

// This calls move_pages directly. hwloc would use mbind, which splits the mapping at each range, and the kernel limits
// how many mappings a process may have.
Status MoveToNumaNode(std::span<const std::byte> bytes, int node) {
  constexpr size_t kBatchPages = 1024;
  std::array<const std::byte*, kBatchPages> pages{};
  std::array<int, kBatchPages> nodes{};
  std::array<int, kBatchPages> outcomes{};
  nodes.fill(node);
  const auto page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = bytes.empty() ? 0 : reinterpret_cast<uintptr_t>(bytes.data()) % page_bytes;
  for (size_t offset = 0; offset < lead + bytes.size();) {
    size_t count = 0;
    for (; count < kBatchPages && offset < lead + bytes.size(); offset += page_bytes)
      pages[count++] = bytes.data() - lead + offset;
    if (syscall(SYS_move_pages, 0, count, pages.data(), nodes.data(), outcomes.data(), MPOL_MF_MOVE) >= 0) continue;
    return errno == ENOMEM ? OkStatus() : SystemError(fmt::format("cannot move pages to NUMA node {}", node));
  }
  return OkStatus();
}

}  // namespace caravan
