// Where a worker meets the other members of its group, anew in each epoch.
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
#include "proto/transport/listening.h"
#include "worker/group/exchange.h"

namespace caravan {

class Gate;
class Pipe;

// Each member dials those before it, under mutual TLS unless they are on loopback, and both prove that they are of the
// cluster. Of any other caller, no more than a greeting is read. Two members of one node then share memory, and others
// use the connection itself.
class GroupPort {
 public:
  // Listens there, and on a local socket. It takes one port of a range, as a Transport does.
  static StatusOr<std::unique_ptr<GroupPort>> Open(const Listening& where, const Credentials& credentials);
  ~GroupPort();

  const GroupAddress& address() const { return address_; }

  // Waits until all the others have been reached or have called, or fails with kCancelled on `stop`. For one thread at
  // a time. The port must outlive the result.
  StatusOr<std::unique_ptr<Exchange>> Attend(const Meeting& meeting, const std::stop_token& stop);

  // Thread-safe: the bytes that its exchanges have sent, and the pipes of the latest by kind.
  int64_t sent_bytes() const { return sent_bytes_; }
  int memory_pipes() const { return memory_pipes_; }
  int network_pipes() const { return network_pipes_; }

 private:
  struct Caller;
  struct Lobby;
  class Interview;

  GroupPort();

  StatusOr<std::unique_ptr<Pipe>> Call(const GroupAddress& peer, const Meeting& meeting, const Descriptor& alarm) const;
  Status SeatCallers(const Meeting& meeting, std::vector<std::unique_ptr<Pipe>>& pipes, const std::stop_token& stop);

  GroupAddress address_;
  std::unique_ptr<Lobby> lobby_;
  std::unique_ptr<Gate> gate_;
  std::atomic<int64_t> sent_bytes_ = 0;
  std::atomic<int> memory_pipes_ = 0;
  std::atomic<int> network_pipes_ = 0;
};

}  // namespace caravan
