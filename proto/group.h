// What the coordinator and the workers both know about the links within a group.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/net/address.h"

namespace caravan::proto {

// An all-reduce runs in rounds. In each, a member sends at most this many bytes to each other member.
inline constexpr size_t kRoundBytes = size_t{1} << 20;

// The size of the shared-memory ring buffer for each direction between two members.
inline constexpr size_t kRingBytes = size_t{1} << 18;

// Returns an upper bound on the memory that one member's Exchange uses, however large the step.
constexpr int64_t ExchangeBytes(int members) {
  return members == 1 ? 0 : static_cast<int64_t>(members * (kRoundBytes + 2 * kRingBytes));
}

// Where a worker accepts connections from the other members of its group.
struct GroupAddress {
  Address network;
  std::string local;  // an abstract Unix socket through which shared memory is set up; empty for none

  bool operator==(const GroupAddress&) const = default;
};

// What one member needs for the rendezvous with the rest of its group.
struct Rendezvous {
  uint64_t number = 0;                // increases with each rendezvous of a worker
  int member = 0;                     // this worker's rank
  std::vector<GroupAddress> members;  // all members, by rank; `local` is empty for those on other nodes

  bool operator==(const Rendezvous&) const = default;
};

}  // namespace caravan::proto
