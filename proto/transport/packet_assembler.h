#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/status.h"
#include "proto/messages.h"

namespace caravan::proto {

static_assert(std::endian::native == std::endian::little, "lengths and activations travel as they lie in memory");

// The header that precedes each packet on a connection.
struct PacketLengths {
  uint64_t envelope_bytes = 0;
  uint64_t activation_count = 0;
};

// Reassembles a packet from its bytes, however they were split. This is the only copy that activations undergo.
class PacketAssembler {
 public:
  // Fails on lengths that no real packet has, before allocating them, and on bytes beyond the packet's end.
  Status Add(std::span<const std::byte> bytes);

  // Returns the packet once it is complete. The next bytes then begin a new packet.
  std::optional<Packet> Take();

 private:
  size_t received_ = 0;
  PacketLengths lengths_;
  Packet packet_;
};

}  // namespace caravan::proto
