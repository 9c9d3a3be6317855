// The accept loop of a cluster's ports. Unauthenticated clients can neither block it nor make it use much memory.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/net/socket.h"
#include "base/status.h"

namespace caravan::proto {

// Accepts connections on its own thread, and drops those that come from off loopback without TLS. The others are
// pending until they authenticate. A pending connection is dropped when it times out or when there are too many.
class Acceptor {
 public:
  static constexpr size_t kMaxPending = 128;

  // The authentication of one pending connection. It runs on the acceptor's thread.
  class Handshake {
   public:
    virtual ~Handshake() = default;

    // Makes as much progress as it can without blocking. Returns the poll events to wait for next, or nullopt once the
    // peer is authenticated or rejected. The acceptor then stops tracking the connection.
    virtual std::optional<short> Advance() = 0;
  };

  // Is called with a connection once its first byte has arrived. If it returns no Handshake, the connection stays
  // pending until MarkAuthenticated.
  using Handler = std::function<std::unique_ptr<Handshake>(Descriptor socket, bool tls)>;

  static StatusOr<std::unique_ptr<Acceptor>> Open(std::vector<Descriptor> listeners, Handler handler);

  // Stops tracking the pending connections whose remote port is `port`, and leaves them open. Thread-safe.
  void MarkAuthenticated(int port);

 private:
  struct PendingConnection {
    Descriptor socket;  // the handler gets a duplicate; this one is kept to shut the connection down
    Address address;
    std::chrono::steady_clock::time_point deadline;
    short events = 0;
    bool handed_over = false;
    std::unique_ptr<Handshake> handshake;
  };

  Acceptor(std::vector<Descriptor> listeners, Handler handler, Descriptor wakeup);

  void Run(const std::stop_token& stop);
  void AcceptFrom(const Descriptor& listener);
  bool OnReady(PendingConnection& connection);
  void Drop(std::list<PendingConnection>::iterator connection);

  const std::vector<Descriptor> listeners_;
  const Handler handler_;
  const Descriptor wakeup_;
  std::list<PendingConnection> pending_;  // oldest first; used only by the acceptor's thread

  Mutex mutex_;
  std::vector<int> authenticated_ports_ ABSL_GUARDED_BY(mutex_);

  std::jthread thread_;
};

}  // namespace caravan::proto
