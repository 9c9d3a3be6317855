#include "coordinator/members/workers/hello.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "base/log.h"

namespace caravan {

StatusOr<NodeConfig> FindNode(const std::vector<NodeConfig>& nodes, const std::string& name) {
  std::vector<std::string_view> names;
  for (const NodeConfig& node : nodes) {
    if (!node.IsPool() && node.name == name) return node;
    names.push_back(node.name);
  }
  const auto pool = std::ranges::find_if(nodes, [&](const NodeConfig& node) { return node.Admits(name); });
  if (pool != nodes.end()) return pool->Member(name);
  return Invalid("the cluster has no node {:?}; give one of: {}", name, fmt::join(names, ", "));
}

StatusOr<NodeConfig> CheckHello(const Hello& hello, const std::vector<NodeConfig>& nodes) {
  if (hello.version == ClusterVersion()) return FindNode(nodes, hello.node);
  return Error(StatusCode::kFailedPrecondition,
               "the worker is caravan {} and the coordinator is {}; install the same build on every node",
               hello.version, ClusterVersion());
}

std::optional<Relocation> RelocationFor(const Hello& hello, const NodeConfig& node) {
  const auto allowed = [&](int port) {
    return node.ports.IsAny() || (port >= node.ports.first && port <= node.ports.last);
  };
  const bool in_place = (node.address.empty() || node.address == hello.address.host) && allowed(hello.address.port) &&
                        allowed(hello.group.network.port);
  return in_place ? std::nullopt : std::optional(Relocation{node.address, node.ports});
}

void RejectHello(Transport& transport, ConnectionId connection, const Hello& hello, const Status& reason) {
  Log(LogLevel::kWarning, "rejected process {} of node {:?}: {}", hello.pid, hello.node, Message(reason));
  transport.Send(connection, Dismissal{reason});
}

}  // namespace caravan
