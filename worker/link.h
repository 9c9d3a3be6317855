#pragma once

#include <utility>

#include "proto/messages.h"
#include "proto/transport.h"

namespace caravan {

// The way from one stage to the next, for one epoch. Thread-safe.
class Link {
 public:
  virtual ~Link() = default;

  // Returns at once, so that sending overlaps the next step. Steps arrive in order, or the link is reported lost.
  virtual void Send(Transit transit) = 0;
};

// Carries steps and their activations on a connection that it does not own.
class StreamLink final : public Link {
 public:
  StreamLink(Transport& transport, ConnectionId connection) : transport_(transport), connection_(connection) {}

  void Send(Transit transit) override { transport_.Send(connection_, std::move(transit)); }

 private:
  Transport& transport_;
  ConnectionId connection_;
};

}  // namespace caravan
