#include "proto/transport/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include <string>
#include <utility>
#include <vector>

#include "proto/transport/pieces.h"

namespace caravan::proto {
namespace {

// Returns the channel arguments for a client that dials `address`, or for a server that listens there.
std::vector<std::pair<const char*, int>> ChannelSettings(const Address& address) {
  std::vector<std::pair<const char*, int>> settings{
      {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, 2 * kPieceBytes},
      {GRPC_ARG_MAX_CONCURRENT_STREAMS, 1},
      {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 0},
      {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
      {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
      {GRPC_ARG_ENABLE_RETRIES, 0},
      // Each dial gets its own socket, so no heartbeat queues behind activations and no dial inherits a back-off.
      {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
  };
  // Loopback needs no keep-alive, because the kernel reports when a local peer exits. A silent local peer has only been
  // suspended, for example by Ctrl-Z.
  if (address.IsLoopback()) return settings;
  settings.emplace_back(GRPC_ARG_KEEPALIVE_TIME_MS, 2'000);
  settings.emplace_back(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 6'000);
  settings.emplace_back(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5'000);  // despite its name, how long a dial may take
  return settings;
}

std::shared_ptr<grpc::ServerCredentials> TlsForServer(const TlsIdentity& identity) {
  grpc::SslServerCredentialsOptions options(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = identity.authority;
  options.pem_key_cert_pairs.push_back({identity.key, identity.certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

std::shared_ptr<grpc::Channel> ChannelTo(const Address& peer, const TlsIdentity& identity) {
  grpc::ChannelArguments arguments;
  for (const auto& [key, value] : ChannelSettings(peer)) arguments.SetInt(key, value);
  const std::string target = (peer.host.find(':') == std::string::npos ? "ipv4:" : "ipv6:") + peer.ToString();
  if (peer.IsLoopback()) return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  arguments.SetSslTargetNameOverride(TlsIdentity::kName);
  const auto tls = grpc::SslCredentials({identity.authority, identity.key, identity.certificate});
  return grpc::CreateCustomChannel(target, tls, arguments);
}

SocketHandoff::SocketHandoff(grpc::ServerBuilder& builder, const Address& bound, const TlsIdentity& identity) {
  for (const auto& [key, value] : ChannelSettings(bound)) builder.AddChannelArgument(key, value);
  constexpr auto kFromSocket = grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD;
  plain_ = builder.experimental().AddExternalConnectionAcceptor(kFromSocket, grpc::InsecureServerCredentials());
  tls_ = builder.experimental().AddExternalConnectionAcceptor(kFromSocket, TlsForServer(identity));
}

void SocketHandoff::Pass(Descriptor socket, bool tls) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
  connection.fd = socket.Release();
  (tls ? tls_ : plain_)->HandleNewConnection(&connection);
}

}  // namespace caravan::proto
