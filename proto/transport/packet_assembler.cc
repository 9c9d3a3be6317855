#include "proto/transport/packet_assembler.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace caravan::proto {
namespace {

constexpr uint64_t kMaxEnvelopeBytes = uint64_t{1} << 30;
constexpr uint64_t kMaxActivations = uint64_t{1} << 31;

}  // namespace

Status PacketAssembler::Add(std::span<const std::byte> bytes) {
  size_t part_begin = 0;
  // Copies the bytes that belong to the packet's next part, and returns whether they completed that part.
  const auto fill = [&](std::span<std::byte> part) {
    const size_t begin = std::exchange(part_begin, part_begin + part.size());
    if (bytes.empty() || received_ >= part_begin) return false;
    const size_t count = std::min(bytes.size(), part_begin - received_);
    std::memcpy(part.data() + (received_ - begin), bytes.data(), count);
    bytes = bytes.subspan(count);
    received_ += count;
    return received_ == part_begin;
  };

  if (fill(std::as_writable_bytes(std::span(&lengths_, 1)))) {
    if (lengths_.envelope_bytes > kMaxEnvelopeBytes || lengths_.activation_count > kMaxActivations) {
      return Invalid("a message claims {} bytes and {} activations", lengths_.envelope_bytes,
                     lengths_.activation_count);
    }
    packet_.envelope.resize(lengths_.envelope_bytes);
    packet_.activations.resize(lengths_.activation_count);
  }
  fill(std::as_writable_bytes(std::span(packet_.envelope)));
  fill(std::as_writable_bytes(std::span(packet_.activations)));
  return bytes.empty() ? OkStatus() : Invalid("a message is longer than it claims");
}

std::optional<Packet> PacketAssembler::Take() {
  if (received_ < sizeof(lengths_) + packet_.envelope.size() + std::span(packet_.activations).size_bytes()) {
    return std::nullopt;
  }
  received_ = 0;
  return std::exchange(packet_, {});
}

}  // namespace caravan::proto
