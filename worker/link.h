#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "proto/messages.h"
#include "proto/transport/transport.h"

namespace caravan {

// The way from one stage to every member of the next, for one epoch. For the thread that runs the stage.
class Link {
 public:
  virtual ~Link() = default;

  // Where, in the device's memory, the next step is to leave its activations. Empty if they travel in its Transit.
  virtual StatusOr<std::span<float>> Outlet() { return std::span<float>(); }

  // Returns at once with the bytes to be sent, so that sending overlaps the next step. Steps arrive in order, or the
  // link is reported lost.
  virtual int64_t Send(Transit transit) = 0;
};

// Carries steps and their activations on connections that it does not own.
class StreamLink final : public Link {
 public:
  StreamLink(Transport& transport, std::vector<ConnectionId> connections)
      : transport_(transport), connections_(std::move(connections)) {}

  int64_t Send(Transit transit) override {
    return transport_.SendToAll(connections_, std::move(transit)) * std::ssize(connections_);
  }

  // For making a link over NCCL beside this one.
  int members() const { return static_cast<int>(connections_.size()); }
  void Offer(NcclOffer offer) { transport_.SendToAll(connections_, std::move(offer)); }

 private:
  Transport& transport_;
  const std::vector<ConnectionId> connections_;
};

}  // namespace caravan
