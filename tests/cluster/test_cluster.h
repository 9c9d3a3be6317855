// A coordinator in the test's own process, and real `caravan worker` processes on loopback.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/system/process.h"
#include "coordinator/coordinator.h"
#include "coordinator/members/workers/worker_record.h"
#include "model/model.h"
#include "tests/support/files.h"

namespace caravan::test {

// The timeout for things that must happen, long enough for a very busy machine.
inline constexpr std::chrono::seconds kEventually{300};

// Polls until `holds` returns true, for at most kEventually.
bool Eventually(const std::function<bool()>& holds);

// Returns a loopback address with a port that was free a moment ago.
Address FreeAddress();

// Runs `caravan` with these arguments, and keeps what it writes.
class Program {
 public:
  explicit Program(std::vector<std::string> arguments);

  pid_t pid() const { return process_.pid(); }
  void Signal(int signal) const { process_.Signal(signal); }
  std::string Output() const { return process_.Output(); }
  std::string Errors() const { return ReadFile(folder_ / "errors"); }

  // Waits for its end. A failure carries Errors().
  Status Outcome();
  bool HasEnded() { return process_.Wait().has_value(); }

 private:
  TempDir folder_;
  Process process_;
};

// A node called "n0", "n1" and so on for each worker.
config::ClusterConfig ConfigFor(const std::filesystem::path& model, int workers, int threads = 1);

// Groups of `members` workers. `layout` has a letter for each worker, and those with the same letter share a node.
config::ClusterConfig GroupsFor(const std::filesystem::path& model, std::string_view layout, int members);

// Plans with the same memory for each worker. Groups divide all that they can, so that their shares are the same by any
// route.
StatusOr<plan::Plan> TryPlanFor(const config::ClusterConfig& config, const model::Model& model,
                                const plan::Plan* current = nullptr);
plan::Plan PlanFor(const config::ClusterConfig& config, const model::Model& model);

// Plans as TryPlanFor does, and starts the workers of local nodes.
class TestLauncher : public coordinator::Launcher {
 public:
  StatusOr<plan::Plan> PlanFor(const coordinator::NodeInventory& inventory, const plan::Plan* current,
                               const LinkSpeed* links) override;
  Status Start(const config::NodeConfig& node, int index) override;
  void Kill(const std::string& node, int index) override { programs_.erase({node, index}); }
  std::vector<ExitNotice> TakeExits() override;

  // Sees each plan, on the coordinator's thread, and may change or refuse it.
  std::function<Status(plan::Plan&, const LinkSpeed* links)> review = [](plan::Plan&, const LinkSpeed*) {
    return OkStatus();
  };

 private:
  friend class TestCluster;

  model::Model model_;
  std::function<std::vector<std::string>(const std::string& node, int index)> arguments_;
  std::map<coordinator::WorkerId, Program> programs_;
};

// A request whose output shows any change in any logit: it samples with penalties and reports the whole vocabulary.
coordinator::Request RevealingRequest(int seed, int prompt_tokens, int new_tokens);

class TestCluster {
 public:
  // Starts the coordinator, and the workers too if it needs their headers. A launcher among the options must be a
  // TestLauncher. `edit` may change the first plan.
  explicit TestCluster(const config::ClusterConfig& config, const coordinator::CoordinatorOptions& options = {},
                       const std::function<void(plan::Plan&)>& edit = {});

  // Puts a new coordinator in the place of the last, which steps down. The cluster_listen must have a port.
  void RestartCoordinator(const config::ClusterConfig& config, const coordinator::CoordinatorOptions& options = {});

  coordinator::Coordinator& coordinator() { return *coordinator_; }
  const proto::Credentials& credentials() const { return credentials_; }
  Program& worker(int index) { return *workers_.at(index); }

  // A worker's command line, for any node's name.
  std::vector<std::string> WorkerArguments(const std::string& node, std::optional<int> index = {}) const;

  // Returns the worker that it replaces, if any.
  std::unique_ptr<Program> StartWorker(int index);

  // Starts the other workers, except the launcher's and a pool's, and waits until the cluster is ready or has failed.
  Status Start();

  // Waits until the coordinator has dropped the worker.
  void AwaitAbsence(int index);

  // Waits until these workers serve, in this order, and no change is under way.
  bool Serves(const std::vector<std::string>& names);

  // The request's updates, joined into one. `on_token` is told the count of tokens so far, on the coordinator's thread,
  // and so holds up the cluster.
  std::future<coordinator::Update> Submit(const coordinator::Request& request, std::function<void(int)> on_token = {});
  coordinator::Update Run(const coordinator::Request& request);

  // Submits a request, and signals one of the plan's workers at its fifth token.
  std::future<coordinator::Update> SubmitAndSignal(const coordinator::Request& request, int worker, int signal);

 private:
  void StartCoordinator(const config::ClusterConfig& config, const coordinator::CoordinatorOptions& options,
                        const std::function<void(plan::Plan&)>& edit);
  void StartOtherWorkers();

  TempDir folder_;
  Address address_;
  proto::Credentials credentials_ = proto::Credentials::Generate();
  std::vector<coordinator::WorkerId> ids_;  // one for each of `workers_`
  std::vector<std::unique_ptr<Program>> workers_;
  std::unique_ptr<coordinator::Coordinator> coordinator_;
};

// Runs the request on a cluster of its own.
coordinator::Update RunAlone(const config::ClusterConfig& config, const coordinator::Request& request);

// Fails the test if the request does not end.
coordinator::Update Await(std::future<coordinator::Update> result);

// Compares every bit.
void ExpectSame(const coordinator::Update& got, const coordinator::Update& expected);

}  // namespace caravan::test
