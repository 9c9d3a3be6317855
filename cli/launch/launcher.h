// Starts a cluster's workers, on this machine and over ssh, as its coordinator asks.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/net/address.h"
#include "cli/launch/host.h"
#include "coordinator/members/crew.h"

namespace caravan {

// Destroying it kills the workers that still run, and so does the end of this process. Thread-safe.
class Launcher final : public Crew {
 public:
  struct Options {
    std::function<StatusOr<Plan>(const Muster& muster, const Plan* current, const LinkSpeed* links)> plan;
    std::map<std::string, Address> join;   // where the workers of each node find the coordinator
    std::string credentials;               // as bytes
    std::vector<std::string> environment;  // what workers elsewhere need of ours
  };

  explicit Launcher(Options options);
  ~Launcher() override { Finish({}); }

  StatusOr<Plan> PlanFor(const Muster& muster, const Plan* current, const LinkSpeed* links) override {
    return options_.plan(muster, current, links);
  }
  Status Start(const NodeConfig& node, int index) override;
  void Kill(const std::string& node, int index) override;
  std::vector<Ending> TakeEndings() override;

  // Gives the workers this long to end by themselves, and kills the rest. Call it once the coordinator has stopped.
  void Finish(std::chrono::milliseconds patience);

 private:
  using Place = std::pair<std::string, int>;  // a node and an index

  void Watch(const std::stop_token& stop);

  const Options options_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::unique_ptr<Host>> hosts_;  // by node
  std::map<int64_t, Place> running_;                    // by order
  int64_t orders_ = 0;
  std::vector<Ending> endings_;
  std::jthread watcher_;
};

}  // namespace caravan
