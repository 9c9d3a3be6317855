// Connects a worker to the other members of its group, once in each epoch.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/net/socket.h"
#include "base/status.h"
#include "proto/group.h"
#include "proto/security/credentials.h"
#include "proto/transport/listen_options.h"
#include "worker/group/exchange.h"

namespace caravan::proto {
class Acceptor;
}  // namespace caravan::proto

namespace caravan::worker {

class Pipe;

// Each member dials the members of lower rank, under mutual TLS unless they are on loopback, and both ends prove that
// they have the cluster's secret. Only a fixed-size hello is read from an unauthenticated peer. Two members on one node
// then communicate through shared memory, and others through the connection itself.
class GroupPort {
 public:
  // Listens on `where`, and on a Unix socket. Like a Transport, it takes the first free port of a range.
  static StatusOr<std::unique_ptr<GroupPort>> Open(const proto::ListenOptions& where,
                                                   const proto::Credentials& credentials);
  ~GroupPort();

  const proto::GroupAddress& address() const { return address_; }

  // Blocks until this member is connected to all the others, or fails with kCancelled on `stop`. Only one thread at a
  // time may call it. The port must outlive the result.
  StatusOr<std::unique_ptr<Exchange>> Connect(const proto::Rendezvous& rendezvous, const std::stop_token& stop);

  // These return the bytes that all its exchanges have sent, and the latest exchange's number of pipes of each kind.
  // Thread-safe.
  int64_t sent_bytes() const { return sent_bytes_; }
  int memory_pipes() const { return memory_pipes_; }
  int network_pipes() const { return network_pipes_; }

 private:
  struct AcceptedPeer;
  struct Shared;
  class InboundHandshake;

  GroupPort();

  StatusOr<std::unique_ptr<Pipe>> DialPeer(const proto::GroupAddress& peer, const proto::Rendezvous& rendezvous,
                                           const Descriptor& wakeup) const;
  Status AwaitHigherRanks(const proto::Rendezvous& rendezvous, std::vector<std::unique_ptr<Pipe>>& pipes,
                          const std::stop_token& stop);

  proto::GroupAddress address_;
  std::unique_ptr<Shared> shared_;
  std::unique_ptr<proto::Acceptor> acceptor_;
  std::atomic<int64_t> sent_bytes_ = 0;
  std::atomic<int> memory_pipes_ = 0;
  std::atomic<int> network_pipes_ = 0;
};

}  // namespace caravan::worker
