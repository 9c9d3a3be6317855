// Checks a worker's Hello against the cluster file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"
#include "proto/messages.h"
#include "proto/transport/transport.h"

namespace caravan {

// Returns the node of that name, or else a member of the first pool whose pattern matches the name.
StatusOr<NodeConfig> FindNode(const std::vector<NodeConfig>& nodes, const std::string& name);

// Returns the worker's node. A worker of another build is refused with kFailedPrecondition.
StatusOr<NodeConfig> CheckHello(const Hello& hello, const std::vector<NodeConfig>& nodes);

// Returns where the worker must listen instead, unless it already listens where its node's `address` and `ports` say.
std::optional<Relocation> RelocationFor(const Hello& hello, const NodeConfig& node);

// Logs why the process may not join, and tells it to exit with that reason.
void RejectHello(Transport& transport, ConnectionId connection, const Hello& hello, const Status& reason);

}  // namespace caravan
