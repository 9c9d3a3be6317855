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

namespace caravan::nccl {

// Fails, with the remedy, if this build or this machine has no NCCL.
Status Require();

enum class Communicator : int {};

// Floats in the device's memory, for or from a rank, whose end must be as long. An empty one is no transfer.
struct Parcel {
  int peer = 0;
  std::span<float> values;
};

// All the communicators of one worker in one epoch. They fail together, since freeing one waits for the GPU, and so for
// another's transfer to a dead peer.
//
// A thread of its own aborts them on `stop`, on an error of any, or if they are not established in time. That ends
// their transfers on the GPU, and so also releases whoever is waiting for the device. What a transfer has left in
// memory is therefore sound only if status() is still OK after it has run. Destroying the object aborts them too.
//
// For the device's thread. Once they have failed, every call fails at once with kUnavailable.
class Communicators {
 public:
  // `streams` are the device's, and must outlive the result.
  static StatusOr<std::unique_ptr<Communicators>> Open(const Streams& streams, const std::stop_token& stop,
                                                       std::chrono::seconds patience);

  virtual ~Communicators() = default;

  // Where the ranks of a new communicator meet. This process hosts the meeting.
  static constexpr size_t kIdBytes = 128;
  virtual StatusOr<std::string> NewId() = 0;

  // Waits for all the ranks. `most_blocks` limits how much of the GPU a transfer occupies, is the same on every rank,
  // and is 0 for NCCL's choice.
  virtual StatusOr<Communicator> Join(std::string_view id, int rank, int size, int most_blocks) = 0;

  // Lifts the deadline.
  virtual void Established() = 0;

  // Returns once these are on `stream`, where they progress together.
  virtual Status Transfer(Communicator communicator, std::span<const Parcel> sends, std::span<const Parcel> receives,
                          void* stream) = 0;

  // Polls until `done` says so, or it or the communicators fail.
  virtual Status Await(const std::function<StatusOr<bool>()>& done) = 0;

  virtual Status status() const = 0;
};

}  // namespace caravan::nccl
