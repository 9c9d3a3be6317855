// caravan credentials: makes the credentials of a cluster whose processes something else starts.

#include "proto/security/credentials.h"

#include "cli/command.h"

namespace caravan::cli {
namespace {

class CredentialsCommand final : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("DIR", "", folder_, "The folder to write them to, which --credentials then names",
                Options::Kind::kRequired);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(const std::vector<std::filesystem::path> paths, proto::CreateCredentials(folder_));
    fmt::print("{}: for the coordinator and every worker\n", paths[0].string());
    fmt::print("{}: for the coordinator, and whoever may scale, drain or stop the cluster\n", paths[1].string());
    return OkStatus();
  }

 private:
  std::string folder_;
};

}  // namespace

std::unique_ptr<Command> NewCredentialsCommand() { return std::make_unique<CredentialsCommand>(); }

}  // namespace caravan::cli
