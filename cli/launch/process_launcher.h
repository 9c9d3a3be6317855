// Starts a cluster's workers, on this machine and over ssh, as its coordinator asks.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/net/address.h"
#include "cli/launch/host.h"
#include "coordinator/members/launcher.h"
#include "coordinator/members/workers/worker_record.h"

namespace caravan::cli {

// Destroying it kills the workers that still run, and so does the end of this process. Thread-safe.
class ProcessLauncher final : public coordinator::Launcher {
 public:
  struct Options {
    std::function<StatusOr<plan::Plan>(const coordinator::NodeInventory& inventory, const plan::Plan* current,
                                       const LinkSpeed* links)>
        plan;
    std::map<std::string, Address> join;   // where the workers of each node find the coordinator
    std::string credentials;               // from Credentials::ToBytes
    std::vector<std::string> environment;  // the variables to pass on to workers that ssh starts
  };

  explicit ProcessLauncher(Options options);
  ~ProcessLauncher() override { Finish({}); }

  StatusOr<plan::Plan> PlanFor(const coordinator::NodeInventory& inventory, const plan::Plan* current,
                               const LinkSpeed* links) override {
    return options_.plan(inventory, current, links);
  }
  Status Start(const config::NodeConfig& node, int index) override;
  void Kill(const std::string& node, int index) override;
  std::vector<ExitNotice> TakeExits() override;

  // Gives the workers this long to exit by themselves, and kills the rest. Call it once the coordinator has stopped.
  void Finish(std::chrono::milliseconds timeout);

 private:
  void Watch(const std::stop_token& stop);

  const Options options_;
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::unique_ptr<Host>> hosts_ ABSL_GUARDED_BY(mutex_);  // by node
  std::map<int64_t, coordinator::WorkerId> running_ ABSL_GUARDED_BY(mutex_);    // by StartRequest::id
  int64_t requests_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<ExitNotice> exits_ ABSL_GUARDED_BY(mutex_);
  std::jthread watcher_;
};

}  // namespace caravan::cli
