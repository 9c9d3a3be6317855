// A worker's ports and its connection to one coordinator. All are made anew to join again, so nothing that was meant
// for an earlier coordinator's epochs can reach it.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "base/status.h"
#include "proto/transport/transport.h"
#include "worker/group/group_port.h"
#include "worker/worker.h"

namespace caravan {

struct Membership {
  // For any thread.
  void Report(PeerMessage message) const { transport->Send(coordinator, std::move(message)); }

  std::unique_ptr<Transport> transport;
  std::unique_ptr<GroupPort> port;
  ConnectionId coordinator = ConnectionId::kNone;
};

// Dials the coordinator until it answers. `last` is the membership before, if there was one; a step that still runs may
// be holding its ports. `check` is called several times a second, and its failure ends the wait.
StatusOr<std::shared_ptr<Membership>> Join(const WorkerOptions& options,
                                           const std::optional<std::weak_ptr<Membership>>& last,
                                           const std::function<Status()>& check);

}  // namespace caravan
