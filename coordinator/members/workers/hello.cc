#include "coordinator/members/workers/hello.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "base/log.h"

namespace caravan::coordinator {

StatusOr<config::NodeConfig> FindNode(const std::vector<config::NodeConfig>& nodes, const std::string& name) {
  std::vector<std::string_view> names;
  for (const config::NodeConfig& node : nodes) {
    if (!node.IsPool() && node.name == name) return node;
    names.push_back(node.name);
  }
  const auto pool = std::ranges::find_if(nodes, [&](const config::NodeConfig& node) { return node.Admits(name); });
  if (pool != nodes.end()) return pool->Member(name);
  return Invalid("the cluster has no node {:?}; give one of: {}", name, fmt::join(names, ", "));
}

StatusOr<config::NodeConfig> CheckHello(const proto::Hello& hello, const std::vector<config::NodeConfig>& nodes) {
  if (hello.version == proto::ClusterVersion()) return FindNode(nodes, hello.node);
  return Error(StatusCode::kFailedPrecondition,
               "the worker is caravan {} and the coordinator is {}; install the same build on every node",
               hello.version, proto::ClusterVersion());
}

std::optional<proto::Relocation> RelocationFor(const proto::Hello& hello, const config::NodeConfig& node) {
  const auto allowed = [&](int port) {
    return node.ports.IsAny() || (port >= node.ports.first && port <= node.ports.last);
  };
  const bool in_place = (node.address.empty() || node.address == hello.address.host) && allowed(hello.address.port) &&
                        allowed(hello.group.network.port);
  return in_place ? std::nullopt : std::optional(proto::Relocation{node.address, node.ports});
}

void RejectHello(proto::Transport& transport, proto::ConnectionId connection, const proto::Hello& hello,
                 const Status& reason) {
  Log(LogLevel::kWarning, "rejected process {} of node {:?}: {}", hello.pid, hello.node, Message(reason));
  transport.Send(connection, proto::Dismissal{reason});
}

}  // namespace caravan::coordinator
