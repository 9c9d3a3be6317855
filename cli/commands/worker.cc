// `caravan worker`: runs one worker of a cluster, under `caravan up` or a service manager.

#include "worker/worker.h"

#include <iostream>
#include <limits>

#include "base/system/process.h"
#include "cli/command.h"

namespace caravan::cli {
namespace {

// Probes the machine in a child process, because looking for GPUs starts threads and leaves memory allocated.
StatusOr<std::string> DescribeMachine() {
  constexpr std::chrono::seconds kTimeout(120);
  ASSIGN_OR_RETURN(const std::filesystem::path program, ThisProgram());
  ASSIGN_OR_RETURN(Process probe, Process::Spawn({program, "probe"}, {.environment = {FollowMeVariable()}}));
  const std::optional<Exit> exit = probe.Wait(kTimeout);
  if (exit && exit->ok()) return probe.Output();
  return Error(StatusCode::kUnavailable, "`caravan probe` {}; try it on this machine",
               exit ? exit->Describe() : "hangs");
}

StatusOr<proto::Credentials> ReadCredentials(std::istream& stream) {
  std::string bytes(1 << 16, '\0');
  bytes.resize(stream.read(bytes.data(), std::ssize(bytes)).gcount());
  StatusOr<proto::Credentials> credentials = proto::Credentials::FromBytes(bytes);
  RETURN_IF_ERROR(At("standard input", credentials.status()));
  return credentials;
}

class WorkerCommand : public Command {
 public:
  void Declare(Options& options) override {
    const auto set_join = [this](const std::string& text) -> Status {
      ASSIGN_OR_RETURN(worker_.join, ParseAddress(text));
      return worker_.join.port == 0 ? Invalid("{} has no port; give the one that the coordinator prints", text)
                                    : OkStatus();
    };
    options.AddCustom("--join", "HOST:PORT", set_join, "The coordinator's cluster_listen", Options::Kind::kRequired);
    options.Add("--node", "NAME", worker_.node, "This node's name in the cluster file", Options::Kind::kRequired);
    options.AddInteger("--index", worker_.index, 0, std::numeric_limits<int>::max(),
                       "Which of the node's workers this is, from 0 (default: the first that is missing)");
    options.AddParsed("--cpus", "LIST", worker_.cpus, ParseCpuList,
                      "The CPUs to run on, such as 0-15 (default: as the cluster file says)");
    options.AddParsed("--address", "HOST", worker_.address, ParseHost,
                      "The address that other workers dial (default: as the cluster file says)");
    options.AddParsed("--ports", "FIRST-LAST", worker_.ports, ParsePorts,
                      "The ports to listen on (default: as the cluster file says)");
    options.Add("--credentials", "DIR", credentials_, "Where the cluster's credentials are; - for standard input");
    options.Add("--health-file", "PATH", health_file_, "A file to rewrite with its state every second, for probes");
    options.AddParsed("--leave-timeout", "TIME", worker_.leave_timeout, ParseDuration,
                      "How long SIGTERM lets the cluster move its work elsewhere (default: 60s)");
    options.AddSwitch("--attached", attached_, "End with the coordinator instead of waiting for the next");
  }

  Status Run() override {
    if (credentials_ == "-") {
      ASSIGN_OR_RETURN(worker_.given_credentials, ReadCredentials(std::cin));
    } else if (credentials_) {
      worker_.credentials = *credentials_;
    }
    worker_.health_file = health_file_;
    worker_.external = !attached_;
    if (!attached_ || !worker_.given_credentials) {  // `up` has already probed the machine
      ASSIGN_OR_RETURN(worker_.machine, DescribeMachine());
    }
    return worker::RunWorker(worker_);
  }

 private:
  worker::WorkerOptions worker_;
  std::optional<std::string> credentials_;
  std::string health_file_;
  bool attached_ = false;
};

}  // namespace

std::unique_ptr<Command> NewWorkerCommand() { return std::make_unique<WorkerCommand>(); }

}  // namespace caravan::cli
