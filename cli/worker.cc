// `caravan worker`: one worker of a cluster, for whatever starts it.

#include "worker/worker.h"

#include <limits>

#include "cli/command.h"

namespace caravan {
namespace {

class WorkerCommand : public Command {
 public:
  void Declare(Options& options) override {
    const auto set_join = [this](const std::string& text) -> Status {
      ASSIGN_OR_RETURN(worker_.join, ParseAddress(text));
      return worker_.join.port == 0 ? Invalid("{} has no port; give the one that the coordinator prints", text)
                                    : OkStatus();
    };
    const auto set_cpus = [this](const std::string& text) -> Status {
      ASSIGN_OR_RETURN(worker_.cpus, ParseCpuList(text));
      return OkStatus();
    };
    options.AddCustom("--join", "HOST:PORT", set_join, "The coordinator's cluster_listen", Options::Kind::kRequired);
    options.Add("--node", "NAME", worker_.node, "This node's name in the cluster file", Options::Kind::kRequired);
    options.AddInteger("--index", worker_.index, 0, std::numeric_limits<int>::max(),
                       "Which of the node's workers this is, from 0 (default: the first that is missing)");
    options.AddCustom("--cpus", "LIST", set_cpus,
                      "The CPUs to run on, such as 0-15 (default: as the cluster file says)");
    options.Add("--credentials", "DIR", credentials_, "Where the coordinator keeps the cluster's secret");
  }

  Status Run() override {
    if (credentials_) worker_.credentials = *credentials_;
    return RunWorker(worker_);
  }

 private:
  WorkerOptions worker_;
  std::optional<std::string> credentials_;
};

}  // namespace

std::unique_ptr<Command> NewWorkerCommand() { return std::make_unique<WorkerCommand>(); }

}  // namespace caravan
