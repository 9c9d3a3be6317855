// A supervisor with all that surrounds it faked: the network, the workers, the launcher, the scheduler and time. It
// fails the test whenever a node holds more than its memory, or serving resumes on wrong or silently replaced stages.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "coordinator/members/supervisor.h"

namespace caravan::test {

// Each layer takes one byte of memory.
inline constexpr int kFakeLayers = 12;

struct FakeWorker {
  proto::Hello hello;
  bool external = true;
  bool frozen = false;
  bool stuck = false;  // it sends heartbeats but makes no progress
  int load_ticks = 0;
  int loads = 0;

  proto::ConnectionId connection = proto::ConnectionId::kNone;
  bool hung_up = false;  // by the coordinator
  std::deque<proto::PeerMessage> inbox;
  std::optional<proto::LoadOrder> held;
  int ticks_left = 0;  // of its load
  uint64_t load_id = 0;
  proto::Epoch linked = 0;
  std::optional<Status> outcome;  // once it has ended
};

class FakeFleet final : private proto::Transport, private coordinator::Launcher, private coordinator::SupervisorClient {
 public:
  explicit FakeFleet(std::vector<config::NodeConfig> nodes, const coordinator::Timeouts& timeouts = {},
                     uint32_t seed = 0);

  coordinator::Supervisor& supervisor() { return *supervisor_; }
  void RestartCoordinator();

  // Starts an external worker. The reference stays valid.
  FakeWorker& Add(const std::string& node, std::optional<int> index = {});
  FakeWorker& Worker(const std::string& node, int index = 0);  // the process that has this id
  std::vector<FakeWorker*> Living();
  void End(FakeWorker& worker, const Status& outcome = {StatusCode::kAborted, "killed"});
  void Cut(FakeWorker& worker);  // both ends lose the connection
  void Say(FakeWorker& worker, proto::PeerMessage message) {
    supervisor_->Handle({worker.connection, std::move(message)});
  }

  // Returns the request's ticket.
  uint64_t Scale(const std::string& node, int workers);
  Status AwaitScale(const std::string& node, int workers);

  void Run(std::chrono::milliseconds time);
  bool RunUntil(const std::function<bool()>& holds, std::chrono::milliseconds limit = std::chrono::minutes(30));

  // Runs until it is ready with these workers, as in "a-0 b-0", and no change is under way.
  bool Serves(const std::string& names);
  std::string Names() const;

  std::function<Status(const FakeWorker&, const proto::LoadOrder&)> load = [](auto&, auto&) { return OkStatus(); };
  std::function<Status(const FakeWorker&, const proto::LoadOrder&)> fetch = load;
  std::set<std::string> unreachable;                   // nodes on which a process ends as soon as it is started
  std::set<std::pair<std::string, std::string>> cuts;  // from one node to another
  bool has_requests = true;
  bool steps_end = true;

  std::chrono::milliseconds now{0};
  std::map<uint64_t, Status> answers;
  std::vector<schedule::Loss> losses;
  std::vector<Status> refusals;  // the reasons that FailAll was given
  int starts = 0;
  int adoptions = 0;
  int pauses = 0;

 private:
  const Address& address() const override { return address_; }
  StatusOr<proto::ConnectionId> Dial(const Address& /*peer*/) override { return Invalid("a coordinator never dials"); }
  int64_t SendToAll(std::span<const proto::ConnectionId> connections, proto::PeerMessage message) override;
  void Close(proto::ConnectionId connection) override;
  std::optional<Event> Next(std::chrono::steady_clock::time_point /*deadline*/) override { return std::nullopt; }
  void Wake() override {}

  StatusOr<plan::Plan> PlanFor(const coordinator::NodeInventory& inventory, const plan::Plan* current,
                               const LinkSpeed* links) override;
  Status Start(const config::NodeConfig& node, int index) override;
  void Kill(const std::string& node, int index) override;
  std::vector<ExitNotice> TakeExits() override { return std::exchange(exits_, {}); }

  proto::Epoch epoch() const override { return epoch_; }
  bool idle() const override { return !has_requests; }
  bool drained() const override { return true; }
  void Adopt(schedule::SchedulerLimits limits) override;
  void Resume() override;
  void DrainRequests() override {}
  void Interrupt(const schedule::Loss& loss) override;
  void FailAll(const Status& reason) override { refusals.push_back(reason); }
  void FinishScale(uint64_t ticket, const Status& outcome) override;
  Status OnResult(proto::StepReport /*report*/) override { return OkStatus(); }
  Status OnResult(proto::LoopTokens /*tokens*/) override { return OkStatus(); }
  Status OnResult(proto::ConnectionId /*connection*/, proto::StatsReport /*report*/) override { return OkStatus(); }

  void Tick();
  void Act(FakeWorker& worker);
  void Handle(FakeWorker& worker, const proto::PeerMessage& message);
  void Hold(FakeWorker& worker, const proto::LoadOrder& order);
  void Link(FakeWorker& worker, const proto::LinkOrder& order);
  FakeWorker* At(proto::ConnectionId connection);

  const Address address_{"127.0.0.1", 7400};
  const config::ClusterConfig config_;
  const coordinator::Timeouts timeouts_;
  std::mt19937 random_;
  std::list<FakeWorker> workers_;
  std::vector<proto::ConnectionId> closed_;  // connections whose closing the supervisor has yet to see
  std::vector<ExitNotice> exits_;
  uint64_t numbers_ = 0;
  proto::Epoch epoch_ = 1;
  bool paused_ = true;
  std::map<int, uint64_t> load_ids_;  // of the stages whose KV caches the scheduler counts on
  std::optional<coordinator::Supervisor> supervisor_;
};

}  // namespace caravan::test
