// Where a coordinator listens, and by which address each node finds it.
#pragma once

#include <map>
#include <string>

#include "base/net/address.h"
#include "base/status.h"
#include "cli/launch/machine_report.h"
#include "coordinator/config/cluster_config.h"

namespace caravan::cli {

// Returns `cluster_listen` if it is given or every node is local, and otherwise port 7400 of the address that routes to
// the nodes. It refuses a loopback address that some node could not dial.
StatusOr<Address> ChooseClusterListen(const config::ClusterConfig& config, const MachineReports& reports);

// Returns the address that workers should dial, by the name of each node that is not external. `listening` is the
// address that the coordinator has bound.
StatusOr<std::map<std::string, Address>> JoinAddresses(const config::ClusterConfig& config,
                                                       const MachineReports& reports, const Address& listening);

}  // namespace caravan::cli
