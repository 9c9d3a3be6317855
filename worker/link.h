#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "proto/messages.h"
#include "proto/transport.h"

namespace caravan {

// The way from one stage to every member of the next, for one epoch. Thread-safe.
class Link {
 public:
  virtual ~Link() = default;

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

 private:
  Transport& transport_;
  const std::vector<ConnectionId> connections_;
};

}  // namespace caravan
