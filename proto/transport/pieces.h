// Splits a packet into pieces, each of which is one gRPC message, and joins them again.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <vector>

#include "base/status.h"
#include "proto/transport/packet_assembler.h"

namespace caravan::proto {

// The size of every piece but a packet's last.
inline constexpr size_t kPieceBytes = size_t{1} << 20;

// Copies none of the packet's bytes. A small packet is one piece, and so one write to the socket.
std::vector<grpc::ByteBuffer> SplitIntoPieces(Packet packet);

Status AddPiece(const grpc::ByteBuffer& piece, PacketAssembler& assembler);

}  // namespace caravan::proto
