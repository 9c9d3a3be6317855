#include "cli/launcher.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <csignal>

#include "coordinator/resources.h"

namespace caravan {

Status Launcher::CheckLocal(const ClusterConfig& config) {
  for (const NodeConfig& node : config.nodes) {
    if (node.host.empty()) continue;
    return Error(StatusCode::kUnimplemented,
                 "node '{}' is on {}, but this version of Caravan runs a cluster on one machine only; leave out "
                 "`host` to run it here, or use `caravan plan` to see how it would fit",
                 node.name, node.host);
  }
  if (config.cluster_listen.IsLoopback()) return OkStatus();
  return Error(StatusCode::kUnimplemented,
               "cluster_listen is {}, but the cluster's links are not encrypted and so stay on loopback; use 127.0.0.1",
               config.cluster_listen.ToString());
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

Status Launcher::Check() {
  for (Worker& worker : workers_) {
    const std::optional<Exit> exit = worker.process.Wait();
    if (!exit) continue;
    std::string words(absl::StripAsciiWhitespace(worker.process.Output()));
    if (words.empty() && exit->signal == SIGKILL) words = "if nobody killed it, the machine ran out of memory";
    return Error(StatusCode::kUnavailable, "worker {} (pid {}) {}{}{}", worker.name, worker.process.pid(),
                 exit->Describe(), words.empty() ? "" : ": ", words);
  }
  return OkStatus();
}

void Launcher::Finish(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Worker& worker : workers_) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    // Unmapping hundreds of gigabytes takes a while, so all are killed before any is waited for.
    if (!worker.process.Wait(left)) worker.process.Signal(SIGKILL);
  }
  workers_.clear();
}

}  // namespace caravan
