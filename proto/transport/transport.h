// The connections of one process to the rest of its cluster.
//
// Each connection is a bidirectional gRPC stream on its own socket, under mutual TLS unless it is on loopback. It opens
// once both ends have proved that they have the cluster's secret. It carries a series of packets, each split into
// pieces far below gRPC's message size limit. A packet is two lengths, a serialized Envelope, and the raw bytes of the
// activations.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>

#include "base/net/address.h"
#include "base/status.h"
#include "proto/messages.h"
#include "proto/security/credentials.h"
#include "proto/transport/listen_options.h"

namespace caravan::proto {

// An id is never reused.
enum class ConnectionId : uint64_t { kNone = 0 };

// One thread calls Next, and I/O progresses only while that thread is inside it. Any thread may call the other methods.
// If Next is not called for six seconds, peers off loopback consider the connection lost.
class Transport {
 public:
  struct Opened {};  // a dialled peer has authenticated

  // The last event of a connection. The reason is kUnavailable if nothing listens, the peer is gone, or a peer off
  // loopback has been silent for up to eight seconds. It is kUnauthenticated if the peer has another cluster's
  // credentials.
  struct Closed {
    Status reason;
  };

  // An incoming connection has no Opened event. It first appears with its first message.
  struct Event {
    ConnectionId connection = ConnectionId::kNone;
    std::variant<Opened, PeerMessage, Closed> what;
  };

  // Fails with kUnavailable if the port, or every port of the range, is taken.
  static StatusOr<std::unique_ptr<Transport>> Listen(const ListenOptions& where, const Credentials& credentials);

  // Closes every connection, and discards unsent messages.
  virtual ~Transport() = default;

  // Returns the address for peers to dial: the advertised host, or else the numeric host that was bound, and the bound
  // port.
  virtual const Address& address() const = 0;

  // Starts one attempt to connect, which off loopback takes at most five seconds. A host name is resolved before the
  // call returns, and an unknown one fails with kUnavailable. Messages may be sent at once, and are queued until the
  // peer has authenticated.
  virtual StatusOr<ConnectionId> Dial(const Address& peer) = 0;

  // Queues the message without blocking. Does nothing on a closed connection, and closes one whose peer has long
  // stopped reading.
  void Send(ConnectionId connection, PeerMessage message) { SendToAll({&connection, 1}, std::move(message)); }

  // Like Send, for several connections that share one copy of the message. Returns the message's size in bytes.
  virtual int64_t SendToAll(std::span<const ConnectionId> connections, PeerMessage message) = 0;

  // Closes the connection and discards its unsent messages. It produces no further event.
  virtual void Close(ConnectionId connection) = 0;

  // Returns the next event, or nullopt at the deadline or after Wake.
  virtual std::optional<Event> Next(std::chrono::steady_clock::time_point deadline) = 0;
  virtual void Wake() = 0;
};

}  // namespace caravan::proto
