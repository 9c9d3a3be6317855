#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "proto/messages.h"
#include "proto/transport/transport.h"

namespace caravan::worker {

// The link from one stage to every member of the next, for one epoch. Only the thread that runs the stage may use it.
class Link {
 public:
  virtual ~Link() = default;

  // Returns the device memory to which the next step should write its activations. It is empty if they are sent in the
  // StageInput.
  virtual StatusOr<std::span<float>> SendBuffer() { return std::span<float>(); }

  // Queues the step and returns its size in bytes, so that sending overlaps the next step. Steps arrive in order, or
  // else the link is reported lost.
  virtual int64_t Send(proto::StageInput input) = 0;
};

// Sends steps and their activations over gRPC connections, which it does not own.
class StreamLink final : public Link {
 public:
  StreamLink(proto::Transport& transport, std::vector<proto::ConnectionId> connections)
      : transport_(transport), connections_(std::move(connections)) {}

  int64_t Send(proto::StageInput input) override {
    return transport_.SendToAll(connections_, std::move(input)) * std::ssize(connections_);
  }

  // These two are for setting up an NcclLink beside this link.
  int members() const { return static_cast<int>(connections_.size()); }
  void SendUniqueId(proto::NcclUniqueId unique_id) { transport_.SendToAll(connections_, std::move(unique_id)); }

 private:
  proto::Transport& transport_;
  const std::vector<proto::ConnectionId> connections_;
};

}  // namespace caravan::worker
