// What the coordinator and the workers both know of the links within a group.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/net/address.h"

namespace caravan {

// Partial results move in rounds of at most this much from each member to each other.
inline constexpr size_t kRoundBytes = size_t{1} << 20;

// Of shared memory, for each direction between two members.
inline constexpr size_t kRingBytes = size_t{1} << 18;

// The most memory that a member's exchange holds, however large the step.
constexpr int64_t ExchangeBytes(int members) {
  return members == 1 ? 0 : static_cast<int64_t>(members * (kRoundBytes + 2 * kRingBytes));
}

// Where a worker waits for the other members of its group.
struct GroupAddress {
  Address network;
  std::string local;  // a Unix socket in the abstract namespace, which leads to shared memory; empty for none

  bool operator==(const GroupAddress&) const = default;
};

// One member's instructions for joining the others.
struct Meeting {
  uint64_t number = 0;  // rises with each meeting that a worker attends
  int member = 0;
  std::vector<GroupAddress> members;  // itself included; `local` is empty for those on other nodes

  bool operator==(const Meeting&) const = default;
};

}  // namespace caravan
