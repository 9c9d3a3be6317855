// A worker's listening ports and its connection to one coordinator. All are recreated when the worker joins again, so
// no message from an earlier coordinator's epochs can reach it.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "base/status.h"
#include "proto/transport/transport.h"
#include "worker/group/group_port.h"
#include "worker/worker.h"

namespace caravan::worker {

struct Membership {
  // Sends `message` to the coordinator. Thread-safe.
  void Report(proto::PeerMessage message) const { transport->Send(coordinator, std::move(message)); }

  std::unique_ptr<proto::Transport> transport;
  std::unique_ptr<GroupPort> port;
  proto::ConnectionId coordinator = proto::ConnectionId::kNone;
};

// Dials the coordinator until it answers. `last` is the previous membership, if any, whose ports a running step may
// still hold. `check` is called several times a second, and its failure ends the wait.
StatusOr<std::shared_ptr<Membership>> Join(const WorkerOptions& options,
                                           const std::optional<std::weak_ptr<Membership>>& last,
                                           const std::function<Status()>& check);

}  // namespace caravan::worker
