// How gRPC is set up at the two ends of a connection: its limits, its keep-alive and its TLS.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/server_builder.h>

#include <memory>

#include "base/net/address.h"
#include "base/net/socket.h"
#include "proto/security/credentials.h"

namespace caravan::proto {

// `peer` must have a numeric host.
std::shared_ptr<grpc::Channel> ChannelTo(const Address& peer, const TlsIdentity& identity);

// Hands sockets that were accepted elsewhere to a gRPC server.
class SocketHandoff {
 public:
  // Call this before `builder` builds the server. `bound` is the address on which the sockets are accepted.
  SocketHandoff(grpc::ServerBuilder& builder, const Address& bound, const TlsIdentity& identity);

  // gRPC takes the socket as it is, so it must already be non-blocking and have TCP_NODELAY.
  void Pass(Descriptor socket, bool tls);

 private:
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> plain_, tls_;
};

}  // namespace caravan::proto
