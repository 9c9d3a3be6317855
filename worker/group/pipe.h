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

namespace caravan::worker {

// Every kind of pipe has a socket, so that a member can poll pipes of several kinds at once, and so that the kernel
// reports when a peer's process ends. No call blocks. Any thread may call Abort; the other methods are for one thread.
class Pipe {
 public:
  explicit Pipe(Descriptor socket) : socket_(std::move(socket)) {}
  virtual ~Pipe() = default;

  // Each moves as many leading bytes of `parts` as it can, and returns their number, or nullopt once the pipe is
  // closed. At least one part must be non-empty.
  virtual std::optional<size_t> Send(std::span<iovec> parts) = 0;
  virtual std::optional<size_t> Receive(std::span<iovec> parts) = 0;

  // Returns what to poll in order to sleep until the pipe is ready. To avoid a lost wake-up, try Send or Receive once
  // more after this call and before polling.
  virtual pollfd PrepareWait(bool sending, bool receiving) = 0;

  // Must follow each PrepareWait. `polled` has the poll's result, or no events if the caller did not poll.
  virtual void FinishWait(const pollfd& /*polled*/) {}

  virtual bool shares_memory() const = 0;

  const Descriptor& socket() const { return socket_; }

  // Closes the pipe and wakes both ends.
  void Abort() const;

 protected:
  const Descriptor socket_;
};

// Returns a pipe that sends its bytes on the socket itself.
std::unique_ptr<Pipe> OpenSocketPipe(Descriptor socket);

// Creates the shared memory for one pair of members. It is anonymous, so only processes that are passed its descriptor
// can map it, and it is freed when they exit.
StatusOr<Descriptor> CreatePipeMemory();

// Returns a pipe that sends its bytes through two ring buffers in `memory`. The socket only wakes a sleeping peer.
// Exactly one of the two ends passes `first`.
StatusOr<std::unique_ptr<Pipe>> OpenMemoryPipe(Descriptor socket, const Descriptor& memory, bool first);

}  // namespace caravan::worker
