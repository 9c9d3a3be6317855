// Where a worker meets the other members of its group, anew in each epoch.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "proto/credentials.h"
#include "proto/group.h"
#include "proto/listening.h"
#include "worker/group/exchange.h"
#include "worker/group/socket.h"

namespace caravan {

class Pipe;

// Each member dials those before it and shows the cluster's secret; of a caller without it, nothing more is read. Two
// members of one node then share memory, and others use the connection itself.
//
// This is the one place that chooses a kind of Exchange, so a transport with collectives of its own, such as NCCL, is
// another result of Attend.
class GroupPort {
 public:
  // Listens there, and on a local socket. It takes one port of a range, as a Transport does.
  static StatusOr<std::unique_ptr<GroupPort>> Open(const Listening& where, const Credentials& credentials);
  static StatusOr<std::unique_ptr<GroupPort>> Open(const std::string& host, const Secret& secret);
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

  explicit GroupPort(Secret secret);

  StatusOr<std::unique_ptr<Pipe>> Call(const GroupAddress& peer, const Meeting& meeting, const Descriptor& alarm) const;
  Status HearCallers(const Descriptor& alarm);
  Status SeatCallers(const Meeting& meeting, std::vector<std::unique_ptr<Pipe>>& pipes);

  const Secret secret_;
  GroupAddress address_;
  Descriptor network_;
  Descriptor local_;
  std::vector<Caller> callers_;  // that are still greeting, or have come early for a later meeting
  std::atomic<int64_t> sent_bytes_ = 0;
  std::atomic<int> memory_pipes_ = 0;
  std::atomic<int> network_pipes_ = 0;
};

}  // namespace caravan
