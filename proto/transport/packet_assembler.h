#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/status.h"
#include "proto/messages.h"

namespace caravan {

static_assert(std::endian::native == std::endian::little, "lengths and activations travel as they lie in memory");

// What precedes a packet on a connection.
struct PacketLengths {
  uint64_t envelope_bytes = 0;
  uint64_t activation_count = 0;
};

// Puts a packet together from its bytes, however they were cut. This is the one copy that activations undergo.
class PacketAssembler {
 public:
  // Fails on lengths that no real packet has, before allocating them, and on bytes beyond the packet's end.
  Status Add(std::span<const std::byte> bytes);

  // The packet, once it is whole. The next bytes begin another.
  std::optional<Packet> Take();

 private:
  size_t received_ = 0;
  PacketLengths lengths_;
  Packet packet_;
};

}  // namespace caravan
