// `caravan up`, which runs a cluster in the foreground, and `caravan coordinator`, which leaves the starting of its
// workers to something else.

#include "cli/command.h"
#include "cli/flags.h"
#include "cli/launch/local_cluster.h"
#include "proto/security/credentials.h"

namespace caravan::cli {
namespace {

class UpCommand : public Command {
 public:
  explicit UpCommand(std::optional<config::Launch> launch) : launch_(launch) {}

  void Declare(Options& options) override {
    options.Add("--credentials", "DIR", credentials_, "Where to find the cluster's credentials, or to keep new ones");
    cluster_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(config::ClusterConfig config, cluster_.Config());
    for (config::NodeConfig& node : config.nodes) node.launch = launch_.value_or(node.launch);
    return ServeCluster(config, credentials_.value_or(proto::DefaultCredentialsFolder()));
  }

 private:
  std::optional<config::Launch> launch_;  // overrides every node's `launch`
  ClusterFlags cluster_;
  std::optional<std::string> credentials_;
};

}  // namespace

std::unique_ptr<Command> NewUpCommand() { return std::make_unique<UpCommand>(std::nullopt); }

std::unique_ptr<Command> NewCoordinatorCommand() { return std::make_unique<UpCommand>(config::Launch::kExternal); }

}  // namespace caravan::cli
