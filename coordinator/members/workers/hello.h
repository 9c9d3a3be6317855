// Checks a worker's Hello against the cluster file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"
#include "proto/messages.h"
#include "proto/transport/transport.h"

namespace caravan::coordinator {

// Returns the node of that name, or else a member of the first pool whose pattern matches the name.
StatusOr<config::NodeConfig> FindNode(const std::vector<config::NodeConfig>& nodes, const std::string& name);

// Returns the worker's node. A worker of another build is refused with kFailedPrecondition.
StatusOr<config::NodeConfig> CheckHello(const proto::Hello& hello, const std::vector<config::NodeConfig>& nodes);

// Returns where the worker must listen instead, unless it already listens where its node's `address` and `ports` say.
std::optional<proto::Relocation> RelocationFor(const proto::Hello& hello, const config::NodeConfig& node);

// Logs why the process may not join, and tells it to exit with that reason.
void RejectHello(proto::Transport& transport, proto::ConnectionId connection, const proto::Hello& hello,
                 const Status& reason);

}  // namespace caravan::coordinator
