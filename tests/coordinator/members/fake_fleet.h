// A supervisor with all that surrounds it faked: the network, the workers, the crew, the scheduler and time. It fails
// the test whenever a node holds more than its memory, or serving resumes on wrong or silently replaced stages.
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

// Each takes a byte of memory.
inline constexpr int kFakeLayers = 12;

struct FakeWorker {
  Hello hello;
  bool external = true;
  bool frozen = false;
  bool stuck = false;  // it works, and gets nowhere
  int load_ticks = 0;
  int loads = 0;

  ConnectionId connection = ConnectionId::kNone;
  bool hung_up = false;  // by the coordinator
  std::deque<PeerMessage> inbox;
  std::optional<LoadOrder> held;
  int ticks_left = 0;  // of its load
  uint64_t tenure = 0;
  Epoch linked = 0;
  std::optional<Status> outcome;  // once it has ended
};

class FakeFleet final : private Transport, private Crew, private Supervisor::Client {
 public:
  explicit FakeFleet(std::vector<NodeConfig> nodes, const Patience& patience = {}, uint32_t seed = 0);

  Supervisor& supervisor() { return *supervisor_; }
  void RestartCoordinator();

  // An external worker. The reference stays good.
  FakeWorker& Add(const std::string& node, std::optional<int> index = {});
  FakeWorker& Worker(const std::string& node, int index = 0);  // the holder of that seat
  std::vector<FakeWorker*> Living();
  void End(FakeWorker& worker, const Status& outcome = {StatusCode::kAborted, "killed"});
  void Cut(FakeWorker& worker);  // both ends lose the connection
  void Say(FakeWorker& worker, PeerMessage message) { supervisor_->Handle({worker.connection, std::move(message)}); }

  // Returns its ticket.
  uint64_t Scale(const std::string& node, int workers);
  Status AwaitScale(const std::string& node, int workers);

  void Run(std::chrono::milliseconds time);
  bool RunUntil(const std::function<bool()>& holds, std::chrono::milliseconds limit = std::chrono::minutes(30));

  // Runs until it is ready with these seats, as in "a-0 b-0", and no change is under way.
  bool Serves(const std::string& seats);
  std::string Seats() const;

  std::function<Status(const FakeWorker&, const LoadOrder&)> load = [](auto&, auto&) { return OkStatus(); };
  std::function<Status(const FakeWorker&, const LoadOrder&)> fetch = load;
  std::set<std::string> unreachable;                   // nodes on which a process ends as soon as it is started
  std::set<std::pair<std::string, std::string>> cuts;  // from one node to another
  bool has_requests = true;
  bool steps_end = true;

  std::chrono::milliseconds now{0};
  std::map<uint64_t, Status> answers;
  std::vector<Loss> losses;
  std::vector<Status> refusals;  // what FailAll was given
  int starts = 0;
  int adoptions = 0;
  int pauses = 0;

 private:
  const Address& address() const override { return address_; }
  StatusOr<ConnectionId> Dial(const Address& /*peer*/) override { return Invalid("a coordinator never dials"); }
  int64_t SendToAll(std::span<const ConnectionId> connections, PeerMessage message) override;
  void Close(ConnectionId connection) override;
  std::optional<Event> Next(std::chrono::steady_clock::time_point /*deadline*/) override { return std::nullopt; }
  void Wake() override {}

  StatusOr<Plan> PlanFor(const Muster& muster, const Plan* current, const LinkSpeed* links) override;
  Status Start(const NodeConfig& node, int index) override;
  void Kill(const std::string& node, int index) override;
  std::vector<Ending> TakeEndings() override { return std::exchange(endings_, {}); }

  Epoch epoch() const override { return epoch_; }
  bool idle() const override { return !has_requests; }
  bool settled() const override { return true; }
  void Adopt(SchedulerLimits limits) override;
  void Resume() override;
  void Settle() override {}
  void Interrupt(const Loss& loss) override;
  void FailAll(const Status& reason) override { refusals.push_back(reason); }
  void Answer(uint64_t ticket, const Status& outcome) override;
  Status Take(StepReport /*report*/) override { return OkStatus(); }
  Status Take(LoopTokens /*tokens*/) override { return OkStatus(); }
  Status Take(ConnectionId /*connection*/, TallyReport /*report*/) override { return OkStatus(); }

  void Tick();
  void Act(FakeWorker& worker);
  void Obey(FakeWorker& worker, const PeerMessage& message);
  void Hold(FakeWorker& worker, const LoadOrder& order);
  void Link(FakeWorker& worker, const LinkOrder& order);
  FakeWorker* At(ConnectionId connection);

  const Address address_{"127.0.0.1", 7400};
  const ClusterConfig config_;
  const Patience patience_;
  std::mt19937 random_;
  std::list<FakeWorker> workers_;
  std::vector<ConnectionId> closed_;  // of which the supervisor has yet to hear
  std::vector<Ending> endings_;
  uint64_t numbers_ = 0;
  Epoch epoch_ = 1;
  bool paused_ = true;
  std::map<int, uint64_t> tenures_;  // of the stages whose caches the scheduler counts on
  std::optional<Supervisor> supervisor_;
};

}  // namespace caravan::test
