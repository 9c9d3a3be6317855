// The two-way stream of bytes between two members of a group.
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "base/net/socket.h"
#include "base/status.h"

namespace caravan {

// Every kind rests on a socket, so that a member can sleep on pipes of several kinds at once, and so that the kernel
// tells it when a peer's process ends. No call waits. All but Break are for one thread.
class Pipe {
 public:
  explicit Pipe(Descriptor socket) : socket_(std::move(socket)) {}
  virtual ~Pipe() = default;

  // Each moves the leading bytes of `parts` that it can, and returns their count, or nothing if it never will again.
  // The parts are not all empty.
  virtual std::optional<size_t> Send(std::span<iovec> parts) = 0;
  virtual std::optional<size_t> Receive(std::span<iovec> parts) = 0;

  // What to poll, to sleep until a Send or Receive that fails *after this call* is worth trying again.
  virtual pollfd Doze(bool sending, bool receiving) = 0;

  // Follows each Doze, with what the poll found, if there was one.
  virtual void Rise(const pollfd& /*polled*/) {}

  virtual bool shares_memory() const = 0;

  const Descriptor& socket() const { return socket_; }

  // Wakes both ends, which then find the other gone.
  void Break() const;

 protected:
  const Descriptor socket_;
};

// Carries the bytes on the socket itself.
std::unique_ptr<Pipe> OpenSocketPipe(Descriptor socket);

// The memory for one pair of members. It has no name, so only those who are handed its descriptor can reach it, and it
// ends with them.
StatusOr<Descriptor> CreatePipeMemory();

// Carries the bytes in two rings in `memory`. The socket only wakes a sleeping peer. One end is `first`.
StatusOr<std::unique_ptr<Pipe>> OpenMemoryPipe(Descriptor socket, const Descriptor& memory, bool first);

}  // namespace caravan
