// `caravan run`: a cluster of its own for one answer or one chat.

#include "cli/client/terminal_chat.h"
#include "cli/command.h"
#include "cli/flags.h"
#include "cli/launch/local_cluster.h"

namespace caravan::cli {
namespace {

class RunCommand : public Command {
 public:
  void Declare(Options& options) override {
    options.Add("-p,--prompt", "TEXT", prompt_, "Answer this message and exit; - reads it from standard input");
    cluster_.Declare(options);
    generation_.Declare(options);
  }

  Status Run() override {
    ASSIGN_OR_RETURN(const config::ClusterConfig config, cluster_.PrivateConfig());
    if (prompt_) {
      ASSIGN_OR_RETURN(prompt_, ReadPrompt(*prompt_));
    }
    ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(config));
    const Endpoint endpoint{cluster->Url(), config.api_key};
    const Status status = prompt_ ? AnswerPrompt(endpoint, generation_, *prompt_) : Chat(endpoint, generation_);
    if (!status.ok()) RETURN_IF_ERROR(cluster->Health());
    return status;
  }

 private:
  std::optional<std::string> prompt_;
  ClusterFlags cluster_;
  GenerationFlags generation_;
};

}  // namespace

std::unique_ptr<Command> NewRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace caravan::cli
