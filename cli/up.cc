// `caravan up`: runs a cluster in the foreground.

#include "cli/command.h"
#include "cli/flags.h"
#include "cli/local_cluster.h"
#include "proto/credentials.h"

namespace caravan {
namespace {

class UpCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("--credentials", "DIR", credentials_, "Where to keep the cluster's secret while it runs");
    cluster_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(const ClusterConfig config, cluster_.Config());
    return ServeCluster(config, credentials_.value_or(DefaultCredentialsFolder()));
  }

 private:
  ClusterFlags cluster_;
  std::optional<std::string> credentials_;
};

}  // namespace

std::unique_ptr<Command> NewUpCommand() { return std::make_unique<UpCommand>(); }

}  // namespace caravan
