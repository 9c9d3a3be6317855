#include "cli/launch/routes.h"

#include <algorithm>
#include <set>

namespace caravan::cli {
namespace {

constexpr int kClusterPort = 7400;

// A `host` may be a name that only ssh knows, so the address that the node reports is preferred.
StatusOr<std::string> RouteToNode(const config::NodeConfig& node, const MachineReports& reports) {
  const auto report = reports.find(node.name);
  if (report != reports.end() && !report->second.address.empty()) return RouteTo(report->second.address);
  return RouteTo(node.address.empty() ? node.host.substr(node.host.rfind('@') + 1) : node.address);
}

// The source addresses, other than loopback, by which this machine reaches the remote nodes, and the first failure to
// find one.
struct Routes {
  Routes(const config::ClusterConfig& config, const MachineReports& reports) {
    for (const config::NodeConfig& node : config.nodes) {
      if (node.host.empty()) continue;
      const StatusOr<std::string> route = RouteToNode(node, reports);
      failure.Update(At(fmt::format("node '{}'", node.name), route.status()));
      if (route.ok() && !Address{*route}.IsLoopback()) hosts.insert(*route);
    }
  }

  std::set<std::string> hosts;
  Status failure;
};

}  // namespace

StatusOr<Address> ChooseClusterListen(const config::ClusterConfig& config, const MachineReports& reports) {
  const Address& given = config.cluster_listen;
  if (given != config::ClusterConfig().cluster_listen) {
    for (const auto& [node, report] : reports) {
      if (!given.IsLoopback() || report.address.empty() || Address{report.address}.IsLoopback()) continue;
      return Invalid("cluster_listen is {}, which node '{}' cannot reach; leave it out, or give another address",
                     given.ToString(), node);
    }
    return given;
  }
  const Routes routes(config, reports);
  if (!routes.failure.ok()) {
    return Invalid("{}; say where workers should dial, as in `cluster_listen: 0.0.0.0:{}`", Message(routes.failure),
                   kClusterPort);
  }
  const bool has_pool = std::ranges::any_of(config.nodes, &config::NodeConfig::IsPool);
  if (!has_pool && routes.hosts.size() <= 1)
    return routes.hosts.empty() ? given : Address{*routes.hosts.begin(), kClusterPort};
  const auto is_v6 = [](const std::string& host) { return host.find(':') != host.npos; };
  return Address{std::ranges::any_of(routes.hosts, is_v6) ? "::" : "0.0.0.0", kClusterPort};
}

StatusOr<std::map<std::string, Address>> JoinAddresses(const config::ClusterConfig& config,
                                                       const MachineReports& reports, const Address& listening) {
  std::map<std::string, Address> all;
  for (const config::NodeConfig& node : config.nodes) {
    if (node.launch == config::Launch::kExternal) continue;
    Address& join = all[node.name] = listening;
    if (!listening.IsWildcard()) continue;
    if (!node.IsHere()) {
      ASSIGN_OR_RETURN(join.host, RouteToNode(node, reports));
      if (!join.IsLoopback()) continue;
    }
    // A worker listens on the address that it dials from, so a local one must avoid loopback if any worker is remote.
    const Routes routes(config, reports);
    const bool unknown = !routes.failure.ok() || std::ranges::any_of(config.nodes, &config::NodeConfig::IsPool);
    if (routes.hosts.empty() && unknown && node.address.empty()) {
      return Invalid("node '{}' needs an `address` by which the external workers can reach this machine", node.name);
    }
    join.host = routes.hosts.empty() ? "127.0.0.1" : *routes.hosts.begin();
  }
  return all;
}

}  // namespace caravan::cli
