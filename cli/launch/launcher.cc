#include "cli/launch/launcher.h"

#include <utility>

namespace caravan {
namespace {

constexpr std::chrono::milliseconds kPollPeriod(50);

}  // namespace

Launcher::Launcher(Options options)
    : options_(std::move(options)), watcher_([this](const std::stop_token& stop) { Watch(stop); }) {}

Status Launcher::Start(const NodeConfig& node, int index) {
  Host::Order order{.worker = WorkerName(node.name, index),
                    .arguments = {"worker", "--join", options_.join.at(node.name).ToString(), "--node", node.name,
                                  "--index", std::to_string(index), "--credentials", "-", "--attached"},
                    .input = options_.credentials};
  if (node.launch == Launch::kSsh) order.environment = options_.environment;
  if (!node.hf_home.empty()) order.environment.push_back("HF_HOME=" + node.hf_home);

  const std::lock_guard lock(mutex_);
  if (!hosts_.contains(node.name)) {
    ASSIGN_OR_RETURN(std::unique_ptr<Host> host, node.launch == Launch::kSsh ? MakeRemoteHost(node) : MakeLocalHost());
    hosts_[node.name] = std::move(host);
  }
  order.id = ++orders_;
  running_[order.id] = {node.name, index};
  hosts_[node.name]->Start(std::move(order));
  changed_.notify_all();
  return OkStatus();
}

void Launcher::Kill(const std::string& node, int index) {
  const std::lock_guard lock(mutex_);
  std::erase_if(endings_, [&](const Ending& ending) { return ending.node == node && ending.index == index; });
  if (std::erase_if(running_, [&](const auto& entry) { return entry.second == Place(node, index); }) > 0)
    hosts_.at(node)->Kill(WorkerName(node, index));
}

std::vector<Crew::Ending> Launcher::TakeEndings() {
  const std::lock_guard lock(mutex_);
  return std::exchange(endings_, {});
}

void Launcher::Finish(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [this] { return running_.empty(); });
  for (const auto& [node, host] : hosts_) host->Close();
  hosts_.clear();
  running_.clear();
}

void Launcher::Watch(const std::stop_token& stop) {
  for (std::unique_lock lock(mutex_); !stop.stop_requested();) {
    for (const auto& [node, host] : hosts_) {
      for (const Host::Ending& ending : host->Poll()) {
        const auto worker = running_.extract(ending.id);
        if (!worker) continue;  // it was killed
        endings_.push_back({node, worker.mapped().second, Error(StatusCode::kUnavailable, "{}", ending.how)});
        changed_.notify_all();
      }
    }
    changed_.wait_for(lock, stop, kPollPeriod, [this, seen = orders_] { return orders_ != seen; });
  }
}

}  // namespace caravan
