#include "cli/launch/process_launcher.h"

#include <utility>

namespace caravan::cli {
namespace {

constexpr std::chrono::milliseconds kPollPeriod(50);

}  // namespace

ProcessLauncher::ProcessLauncher(Options options)
    : options_(std::move(options)), watcher_([this](const std::stop_token& stop) { Watch(stop); }) {}

Status ProcessLauncher::Start(const config::NodeConfig& node, int index) {
  Host::StartRequest request{
      .worker = plan::WorkerName(node.name, index),
      .arguments = {"worker", "--join", options_.join.at(node.name).ToString(), "--node", node.name, "--index",
                    std::to_string(index), "--credentials", "-", "--attached"},
      .input = options_.credentials};
  if (node.launch == config::Launch::kSsh) request.environment = options_.environment;
  if (!node.hf_home.empty()) request.environment.push_back("HF_HOME=" + node.hf_home);

  const MutexLock lock(mutex_);
  if (!hosts_.contains(node.name)) {
    ASSIGN_OR_RETURN(std::unique_ptr<Host> host,
                     node.launch == config::Launch::kSsh ? MakeRemoteHost(node) : MakeLocalHost());
    hosts_[node.name] = std::move(host);
  }
  request.id = ++requests_;
  running_[request.id] = {node.name, index};
  hosts_[node.name]->Start(std::move(request));
  changed_.notify_all();
  return OkStatus();
}

void ProcessLauncher::Kill(const std::string& node, int index) {
  const MutexLock lock(mutex_);
  std::erase_if(exits_, [&](const ExitNotice& notice) { return notice.node == node && notice.index == index; });
  if (std::erase_if(running_, [&](const auto& entry) {
        return entry.second == coordinator::WorkerId{node, index};
      }) > 0)
    hosts_.at(node)->Kill(plan::WorkerName(node, index));
}

std::vector<coordinator::Launcher::ExitNotice> ProcessLauncher::TakeExits() {
  const MutexLock lock(mutex_);
  return std::exchange(exits_, {});
}

void ProcessLauncher::Finish(std::chrono::milliseconds timeout) {
  MutexLock lock(mutex_);
  changed_.wait_for(lock, timeout, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return running_.empty(); });
  for (const auto& [node, host] : hosts_) host->Close();
  hosts_.clear();
  running_.clear();
}

void ProcessLauncher::Watch(const std::stop_token& stop) {
  for (MutexLock lock(mutex_); !stop.stop_requested();) {
    for (const auto& [node, host] : hosts_) {
      for (const Host::ExitNotice& notice : host->Poll()) {
        const auto worker = running_.extract(notice.id);
        if (!worker) continue;  // it was killed
        exits_.push_back({node, worker.mapped().index, Error(StatusCode::kUnavailable, "{}", notice.message)});
        changed_.notify_all();
      }
    }
    changed_.wait_for(lock, stop, kPollPeriod,
                      [this, seen = requests_]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return requests_ != seen; });
  }
}

}  // namespace caravan::cli
