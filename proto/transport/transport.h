// The connections of one process to the rest of its cluster.
//
// Each is a bidirectional gRPC stream on a socket of its own, under mutual TLS unless it is on loopback, and opened by
// both ends' proving that they hold the cluster's secret. It carries a series of packets, cut into pieces far below
// gRPC's limit on a message: the two lengths, a serialized Envelope, and the activations as they lie in memory.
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
#include "proto/transport/listening.h"

namespace caravan {

// Never used twice.
enum class ConnectionId : uint64_t { kNone = 0 };

// One thread calls Next, and bytes move while that thread waits there; any thread may call the rest. Off loopback, a
// transport that is left without a call of Next for six seconds seems cut off to its peers.
class Transport {
 public:
  struct Opened {};  // a dialled peer has the same credentials

  // The last event of a connection. kUnavailable: nobody listens, or the peer is gone, or off loopback it has been
  // silent for up to eight seconds. kUnauthenticated: it has another cluster's credentials.
  struct Closed {
    Status reason;
  };

  // A connection that a peer opened first appears with its first message.
  struct Event {
    ConnectionId connection = ConnectionId::kNone;
    std::variant<Opened, PeerMessage, Closed> what;
  };

  // Fails with kUnavailable if the port is taken, or the whole range.
  static StatusOr<std::unique_ptr<Transport>> Listen(const Listening& where, const Credentials& credentials);

  // Drops every connection, and what was still to be sent.
  virtual ~Transport() = default;

  // For peers to dial: the advertised host or else the numeric one that was bound, and the port that was bound.
  virtual const Address& address() const = 0;

  // Tries once, and off loopback for at most five seconds. A host name is resolved before it returns, and one that is
  // unknown is kUnavailable. Messages may be sent at once, and wait until the peer has answered.
  virtual StatusOr<ConnectionId> Dial(const Address& peer) = 0;

  // Never waits for the peer. Does nothing on a closed connection, and closes one whose peer has long stopped reading.
  void Send(ConnectionId connection, PeerMessage message) { SendToAll({&connection, 1}, std::move(message)); }

  // The same for several, which share one copy of the message. Returns its size in bytes.
  virtual int64_t SendToAll(std::span<const ConnectionId> connections, PeerMessage message) = 0;

  // Drops the connection and what was still to be sent. It has no further event.
  virtual void Close(ConnectionId connection) = 0;

  // The next event, or nothing at the deadline or after Wake.
  virtual std::optional<Event> Next(std::chrono::steady_clock::time_point deadline) = 0;
  virtual void Wake() = 0;
};

}  // namespace caravan
