#include "proto/transport/pieces.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

namespace caravan::proto {
namespace {

// A slice that owns `buffer`, without copying it.
template <class Buffer>
grpc::Slice Adopt(Buffer buffer) {
  auto* owned = new Buffer(std::move(buffer));
  return {owned->data(), std::span(*owned).size_bytes(), [](void* self) { delete static_cast<Buffer*>(self); }, owned};
}

}  // namespace

std::vector<grpc::ByteBuffer> SplitIntoPieces(Packet packet) {
  const PacketLengths lengths{packet.envelope.size(), packet.activations.size()};
  const std::array parts{grpc::Slice(&lengths, sizeof(lengths)), Adopt(std::move(packet.envelope)),
                         Adopt(std::move(packet.activations))};
  std::vector<grpc::ByteBuffer> pieces;
  std::vector<grpc::Slice> slices;
  size_t room = kPieceBytes;
  for (const grpc::Slice& part : parts) {
    for (size_t begin = 0; begin < part.size();) {
      if (room == 0) {
        pieces.emplace_back(slices.data(), slices.size());
        slices.clear();
        room = kPieceBytes;
      }
      const size_t count = std::min(room, part.size() - begin);
      slices.push_back(part.sub(begin, begin + count));
      begin += count;
      room -= count;
    }
  }
  pieces.emplace_back(slices.data(), slices.size());
  return pieces;
}

Status AddPiece(const grpc::ByteBuffer& piece, PacketAssembler& assembler) {
  std::vector<grpc::Slice> slices;
  if (!piece.Dump(&slices).ok()) return Invalid("a message cannot be read");
  for (const grpc::Slice& slice : slices) {
    RETURN_IF_ERROR(assembler.Add(std::as_bytes(std::span(slice.begin(), slice.size()))));
  }
  return OkStatus();
}

}  // namespace caravan::proto
