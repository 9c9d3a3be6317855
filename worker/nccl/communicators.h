// NCCL, behind calls that cannot hang.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/status.h"
#include "kernels/streams.h"

namespace caravan::worker::nccl {

// Fails, with the remedy, if this build or this machine has no NCCL.
Status Require();

enum class Communicator : int {};

// Floats in device memory to send to a rank or receive from it. The two ends must have the same length. An empty buffer
// is skipped.
struct PeerBuffer {
  int peer = 0;
  std::span<float> values;
};

// All the communicators of one worker in one epoch. They fail together, because freeing one synchronizes the GPU, and
// so would wait for another's transfer to a dead peer.
//
// A watchdog thread aborts them on `stop`, on an error in any of them, or if they are not established in time. Aborting
// ends their transfers on the GPU, which also releases any thread that is waiting for the device. So received data is
// valid only if status() is still OK after the transfer has run. The destructor aborts them too.
//
// Only the device's thread may call it. After a failure, every call fails at once with kUnavailable.
class Communicators {
 public:
  // `streams` are the device's, and must outlive the result. Established must be called within `timeout`.
  static StatusOr<std::unique_ptr<Communicators>> Open(const kernels::Streams& streams, const std::stop_token& stop,
                                                       std::chrono::seconds timeout);

  virtual ~Communicators() = default;

  // NewId returns the ncclUniqueId for a new communicator, whose rendezvous this process then hosts.
  static constexpr size_t kIdBytes = 128;
  virtual StatusOr<std::string> NewId() = 0;

  // Blocks until all ranks have joined. `max_ctas` limits the thread blocks that a transfer occupies, must be the same
  // on every rank, and is 0 for NCCL's default.
  virtual StatusOr<Communicator> Join(std::string_view id, int rank, int size, int max_ctas) = 0;

  // Cancels the timeout for connecting.
  virtual void Established() = 0;

  // Returns once the transfers are enqueued on `stream`, as one NCCL group.
  virtual Status Transfer(Communicator communicator, std::span<const PeerBuffer> sends,
                          std::span<const PeerBuffer> receives, void* stream) = 0;

  // Polls until `done` returns true or an error, or the communicators fail.
  virtual Status Await(const std::function<StatusOr<bool>()>& done) = 0;

  virtual Status status() const = 0;
};

}  // namespace caravan::worker::nccl
