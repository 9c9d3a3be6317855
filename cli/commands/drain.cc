// caravan drain: moves a node's share of a running cluster to the other nodes.

#include <nlohmann/json.hpp>

#include "cli/client/admin_client.h"
#include "coordinator/text/utf8.h"

namespace caravan::cli {
namespace {

class DrainCommand final : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("NODE", "", node_, "A node's name in the cluster file", Options::Kind::kRequired);
    admin_.Declare(options);
  }

  Status Run() override {
    RETURN_IF_ERROR(At("NODE", text::CheckUtf8(node_)));
    return admin_.ChangePlan("/drain", {{"node", node_}}, node_ + " is drained");
  }

 private:
  std::string node_;
  AdminFlags admin_;
};

}  // namespace

std::unique_ptr<Command> NewDrainCommand() { return std::make_unique<DrainCommand>(); }

}  // namespace caravan::cli
