// The accept loop of a cluster's ports, which strangers can neither hold up nor make costly.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/net/socket.h"
#include "base/status.h"

namespace caravan {

// On a thread of its own, it accepts callers and drops those that come from off loopback without TLS. The rest are
// strangers until they are admitted, and a stranger is dropped when it takes too long or when there are too many.
class Gate {
 public:
  static constexpr size_t kMostStrangers = 128;

  // The dealings with one stranger, on the gate's thread.
  class Visit {
   public:
    virtual ~Visit() = default;

    // Goes as far as it can without waiting. Returns the poll events that it needs next, or nothing once the caller is
    // admitted or turned away. The gate then forgets the caller.
    virtual std::optional<short> Advance() = 0;
  };

  // Takes a caller that has sent something. Without a Visit, the caller stays a stranger until Admit.
  using Receiver = std::function<std::unique_ptr<Visit>(Descriptor socket, bool tls)>;

  static StatusOr<std::unique_ptr<Gate>> Open(std::vector<Descriptor> listeners, Receiver receiver);

  // Forgets the callers whose own port is `port`, and leaves their connections open. Thread-safe.
  void Admit(int port);

 private:
  struct Stranger {
    Descriptor socket;  // the receiver gets a copy, and this one serves to cut that off
    Address address;
    std::chrono::steady_clock::time_point deadline;
    short events = 0;
    bool received = false;
    std::unique_ptr<Visit> visit;
  };

  Gate(std::vector<Descriptor> listeners, Receiver receiver, Descriptor alarm);

  void Run(const std::stop_token& stop);
  void AcceptFrom(const Descriptor& listener);
  bool Serve(Stranger& stranger);
  void Expel(std::list<Stranger>::iterator stranger);

  const std::vector<Descriptor> listeners_;
  const Receiver receiver_;
  const Descriptor alarm_;
  std::list<Stranger> strangers_;  // oldest first; for the gate's thread alone

  std::mutex mutex_;
  std::vector<int> admitted_;

  std::jthread thread_;
};

}  // namespace caravan
