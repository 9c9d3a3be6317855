#include "cli/launcher.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <csignal>

#include "coordinator/resources.h"
#include "proto/transport.h"

namespace caravan {

Status Launcher::CheckLocal(const ClusterConfig& config) {
  for (const NodeConfig& node : config.nodes) {
    if (node.host.empty()) continue;
    return Error(StatusCode::kUnimplemented,
                 "node '{}' is on {}, but this version of Caravan runs a cluster on one machine only; leave out "
                 "`host` to run it here, or use `caravan plan` to see how it would fit",
                 node.name, node.host);
  }
  return At("cluster_listen", RequireLoopback(config.cluster_listen));
}

Status Launcher::Start(const ClusterConfig& config, const Plan& plan, const Machine& machine,
                       const Address& coordinator, const std::filesystem::path& credentials) {
  ASSIGN_OR_RETURN(const std::filesystem::path program, ThisProgram());
  const std::vector<std::vector<int>> cpus = AssignCpus(config, plan, machine);
  for (size_t i = 0; i < plan.workers.size(); ++i) {
    const PlannedWorker& worker = plan.workers[i];
    if (NodeOf(config, worker).launch != Launch::kLocal) continue;
    const std::vector<std::string> arguments{program,         "worker",
                                             "--join",        coordinator.ToString(),
                                             "--node",        worker.node,
                                             "--index",       std::to_string(worker.index),
                                             "--credentials", std::filesystem::absolute(credentials),
                                             "--cpus",        fmt::format("{}", fmt::join(cpus[i], ","))};
    ASSIGN_OR_RETURN(Process process, Process::Spawn(arguments, {.environment = {FollowMeVariable()}}));
    workers_.push_back({worker.name, std::move(process)});
  }
  return OkStatus();
}

Status Launcher::Worker::Ended(const Exit& exit) const {
  std::string words(absl::StripAsciiWhitespace(process.Output()));
  if (words.empty() && exit.signal == SIGKILL) words = "if nobody killed it, the machine ran out of memory";
  return Error(StatusCode::kUnavailable, "worker {} (pid {}) {}{}{}", name, process.pid(), exit.Describe(),
               words.empty() ? "" : ": ", words);
}

Status Launcher::Check() {
  for (Worker& worker : workers_) {
    if (const std::optional<Exit> exit = worker.process.Wait()) return worker.Ended(*exit);
  }
  return OkStatus();
}

Status Launcher::Finish(std::chrono::milliseconds patience) {
  Status failure;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Worker& worker : workers_) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    const std::optional<Exit> exit = worker.process.Wait(left);
    if (exit && !exit->ok()) failure.Update(worker.Ended(*exit));
    // Unmapping hundreds of gigabytes takes a while, so all are killed before any is waited for.
    worker.process.Signal(SIGKILL);
  }
  workers_.clear();
  return failure;
}

}  // namespace caravan
