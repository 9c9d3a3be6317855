// `caravan coordinator`: a cluster's coordinator and its HTTP API, for workers that something else starts.

#include "cli/command.h"
#include "cli/flags.h"
#include "cli/local_cluster.h"
#include "proto/credentials.h"

namespace caravan {
namespace {

class CoordinatorCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("--credentials", "DIR", credentials_, "Where to keep the cluster's secret while it runs");
    cluster_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(ClusterConfig config, cluster_.Config());
    for (NodeConfig& node : config.nodes) node.launch = Launch::kExternal;
    return ServeCluster(config, credentials_.value_or(DefaultCredentialsFolder()));
  }

 private:
  ClusterFlags cluster_;
  std::optional<std::string> credentials_;
};

}  // namespace

std::unique_ptr<Command> NewCoordinatorCommand() { return std::make_unique<CoordinatorCommand>(); }

}  // namespace caravan
