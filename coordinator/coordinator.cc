#include "coordinator/coordinator.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/size.h"
#include "coordinator/resources.h"
#include "coordinator/schedule/scheduler.h"
#include "model/checkpoint.h"
#include "model/dense_type.h"
#include "proto/transport.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// Time is counted in ticks that the coordinator was awake for, so its own suspension makes no worker look silent.
constexpr std::chrono::milliseconds kTick{100};

// For dismissed workers to hang up.
constexpr std::chrono::seconds kFarewell{2};

// A step reads and unpacks each weight once however few tokens use it, which takes about as long as multiplying it by
// four of them. A routed expert sees only its share of a step's tokens.
int StepOverhead(const Model& model) {
  int overhead = 16;
  for (const Layer& layer : model.layers) {
    if (const auto* routed = std::get_if<RoutedMlp>(&layer.feed_forward)) {
      overhead = std::max(overhead, 4 * routed->routing.experts / routed->routing.used);
    }
  }
  return overhead;
}

SchedulerLimits LimitsOf(const Model& model, const Plan& plan, int max_waiting) {
  return {.vocabulary = model.vocabulary,
          .context = plan.context,
          .pages = plan.pages,
          .slots = plan.max_sequences,
          .max_waiting = max_waiting,
          .stages = static_cast<int>(plan.workers.size()),
          .step_tokens = plan.chunk_tokens,
          .step_overhead = StepOverhead(model)};
}

std::map<std::string, LoadOrder> LoadOrders(const ClusterConfig& config, const Checkpoint& checkpoint,
                                            const Plan& plan) {
  const std::vector<std::vector<int>> cpus = AssignCpus(config, plan, ProbeMachine());
  std::map<std::string, LoadOrder> orders;
  for (size_t i = 0; i < plan.workers.size(); ++i) {
    const PlannedWorker& worker = plan.workers[i];
    const NodeConfig& node = NodeOf(config, worker);
    orders[worker.name] = {
        .name = worker.name,
        .model = node.model.empty() ? absolute(checkpoint.files().front().path).string() : node.model,
        .fingerprint = checkpoint.fingerprint(),
        .spec = worker.spec,
        .cpus = node.cpus.empty() || cpus[i].empty() ? node.cpus : cpus[i]};
  }
  return orders;
}

std::set<std::string> LaunchedNodes(const ClusterConfig& config) {
  std::set<std::string> names;
  for (const NodeConfig& node : config.nodes) {
    if (node.launch != Launch::kExternal) names.insert(node.name);
  }
  return names;
}

void WarnIfShort(const Seat& seat) {
  const PlannedWorker& planned = seat.planned();
  if (seat.hello().memory_bytes < planned.planned_bytes) {
    Log(LogLevel::kWarning, "{} is planned to hold {}, but its machine has {}; lower the node's `memory`", seat.Title(),
        FormatBytes(planned.planned_bytes), FormatBytes(seat.hello().memory_bytes));
  }
  if (seat.hello().cores < planned.spec.threads) {
    Log(LogLevel::kWarning, "{} runs {} threads on {} CPUs; lower the node's `threads`", seat.Title(),
        planned.spec.threads, seat.hello().cores);
  }
}

// Turns the transport's events into the roster's and the scheduler's, and carries out what they decide.
class Driver final : public Coordinator {
 public:
  Driver(Reception reception, const ClusterConfig& config, const Checkpoint& checkpoint, const Plan& plan,
         const CoordinatorOptions& options)
      : patience_(options.patience),
        load_orders_(LoadOrders(config, checkpoint, plan)),
        headers_(std::move(reception.headers)),
        launched_nodes_(LaunchedNodes(config)),
        transport_(std::move(reception.transport)),
        secret_file_(std::move(reception.secret_file)),
        roster_(plan),
        scheduler_(LimitsOf(checkpoint.model(), plan, options.max_waiting)),
        status_(StartingStatus(WithDenseType(checkpoint.model(), config.dense_type), plan)) {
    for (Transport::Event& hello : reception.arrivals)
      On(hello.connection, std::get<PeerMessage>(std::move(hello.what)));
    thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
  }

  ~Driver() override {
    thread_.request_stop();
    Driver::Stop(OkStatus());
  }

  const Address& address() const override { return transport_->address(); }

  StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) override {
    std::unique_lock lock(mutex_);
    const bool settled =
        state_changed_.wait_for(lock, timeout, [&] { return In(ClusterState::kReady) || In(ClusterState::kStopping); });
    if (In(ClusterState::kStopping)) return trouble_;
    return settled;
  }

  void Stop(const Status& reason) override {
    const std::lock_guard lock(mutex_);
    Halt(reason.ok() ? Error(StatusCode::kCancelled, "the cluster is stopping") : reason);
    transport_->Wake();
  }

  StatusOr<RequestId> Submit(Request request, Listener listener) override {
    const std::lock_guard lock(mutex_);
    if (In(ClusterState::kStarting)) return Error(StatusCode::kUnavailable, "the cluster is starting: {}", Awaited());
    if (refusing_) return Refusal();
    ASSIGN_OR_RETURN(const RequestId id, scheduler_.Submit(std::move(request)));
    listeners_[id] = std::make_shared<Listener>(std::move(listener));
    transport_->Wake();
    return id;
  }

  void Cancel(RequestId id) override {
    Listeners::node_type ended;  // destroyed outside the lock, since what it owns may call in here
    const std::lock_guard lock(mutex_);
    ended = listeners_.extract(id);
    scheduler_.Cancel(id);
    transport_->Wake();
  }

  ClusterStatus Describe() const override {
    const std::lock_guard lock(mutex_);
    ClusterStatus status = status_;
    if (!In(ClusterState::kReady))
      status.detail = In(ClusterState::kStopping) ? std::string(Message(trouble_)) : Awaited();
    status.loaded = roster_.LoadedShare();
    status.running = scheduler_.running();
    status.waiting = scheduler_.waiting();
    status.free_pages = scheduler_.free_pages();
    status.preemptions = scheduler_.preemptions();
    for (size_t i = 0; i < status.workers.size(); ++i) {
      status.workers[i].pid = roster_.seats()[i].hello().pid;
      status.workers[i].resident_bytes = roster_.seats()[i].heartbeat().resident_bytes;
      status.workers[i].expert_cache = roster_.seats()[i].heartbeat().expert_cache;
    }
    return status;
  }

 private:
  using Listeners = std::map<RequestId, std::shared_ptr<Listener>>;
  using Deliveries = std::vector<std::pair<std::shared_ptr<Listener>, Update>>;

  void Serve(const std::stop_token& stop) {
    Clock::time_point tick_due = Clock::now() + kTick;
    for (bool done = false; !done;) {
      std::optional<Transport::Event> event = transport_->Next(tick_due);
      std::unique_lock lock(mutex_);
      if (event) std::visit([&](auto& what) { On(event->connection, std::move(what)); }, event->what);
      if (Clock::now() >= tick_due) {
        Tick();
        tick_due = Clock::now() + kTick;
      }
      Deliveries deliveries = Advance();
      done = stop.stop_requested() && In(ClusterState::kStopping) &&
             (roster_.AllIn(Phase::kAbsent) || waited_ > kFarewell);
      lock.unlock();
      for (auto& [listener, update] : deliveries) (*listener)(std::move(update));
    }
  }

  // Steps leave before any listener is called, so the stages never wait for one.
  Deliveries Advance() {
    Commands commands = scheduler_.Advance();
    for (Step& step : commands.steps) transport_->Send(roster_.seats().front().connection(), Transit{std::move(step)});
    Deliveries deliveries;
    for (Notice& notice : commands.notices) {
      const auto found = listeners_.find(notice.request);
      if (found == listeners_.end()) continue;
      const bool last = notice.last();
      deliveries.emplace_back(found->second, std::move(notice.update));
      if (last) listeners_.erase(found);
    }
    return deliveries;
  }

  void On(ConnectionId /*connection*/, Transport::Opened /*opened*/) {}

  void On(ConnectionId connection, const Transport::Closed& closed) {
    Seat* seat = roster_.Find(connection);
    if (seat != nullptr)
      Lose(*seat, seat->Blame(absl::IsUnavailable(closed.reason) ? "it has exited" : Message(closed.reason)));
  }

  void On(ConnectionId connection, PeerMessage message) {
    if (Seat* seat = roster_.Find(connection)) {
      if (In(ClusterState::kStopping)) return;
      const Status status = std::visit([&](auto& content) { return Hear(*seat, std::move(content)); }, message);
      if (!status.ok()) Lose(*seat, seat->Blame(Message(status)));
    } else if (auto* hello = std::get_if<Hello>(&message)) {
      Admit(connection, std::move(*hello));
    }
  }

  void Admit(ConnectionId connection, Hello hello) {
    if (In(ClusterState::kStopping)) return transport_->Send(connection, Dismissal{});
    const StatusOr<Seat*> vacant = roster_.SeatFor(hello);
    if (!vacant.ok()) {
      Log(LogLevel::kWarning, "turned away process {}: {}", hello.pid, Message(vacant.status()));
      return transport_->Send(connection, Dismissal{vacant.status()});
    }
    Seat& seat = **vacant;
    seat.Take(connection, std::move(hello));
    Log(LogLevel::kDebug, "{} has joined", seat.Title());
    WarnIfShort(seat);
    LoadOrder order = load_orders_.at(seat.planned().name);
    order.headers = headers_;
    transport_->Send(connection, std::move(order));
  }

  // What a seated worker may say. A failure costs it its seat.
  static Status OutOfTurn() { return Invalid("it sent a message out of turn"); }

  static Status Hear(Seat& /*seat*/, const PeerMessage& /*other*/) { return OutOfTurn(); }

  static Status Hear(Seat& seat, const Heartbeat& heartbeat) {
    seat.Hear(heartbeat);
    return OkStatus();
  }

  Status Hear(Seat& seat, const LoadReport& report) {
    if (seat.phase() != Phase::kLoading) return OutOfTurn();
    RETURN_IF_ERROR(report.status);
    seat.Enter(Phase::kLoaded);
    LinkIfLoaded();
    return OkStatus();
  }

  Status Hear(Seat& seat, const LinkReport& report) {
    if (report.epoch != scheduler_.epoch()) return OkStatus();
    if (!report.status.ok()) {
      // The likely cause is that the next worker has exited, which is about to be known and is the better message.
      broken_link_ = seat.Blame(fmt::format("its link to the next stage failed: {}", Message(report.status)));
      return OkStatus();
    }
    if (seat.phase() != Phase::kLinking) return OutOfTurn();
    seat.Enter(Phase::kServing);
    if (roster_.AllIn(Phase::kServing)) BecomeReady();
    return OkStatus();
  }

  Status Hear(Seat& seat, StepReport report) {
    if (&seat != &roster_.seats().back() || report.busy.size() != status_.workers.size()) return OutOfTurn();
    RETURN_IF_ERROR(scheduler_.Absorb(std::move(report.result)));
    for (size_t i = 0; i < report.busy.size(); ++i) status_.workers[i].busy += report.busy[i];
    ++status_.steps;
    return OkStatus();
  }

  void LinkIfLoaded() {
    if (!roster_.AllIn(Phase::kLoaded)) return;
    std::optional<Address> next;
    for (auto seat = roster_.seats().rbegin(); seat != roster_.seats().rend(); ++seat) {
      seat->Enter(Phase::kLinking);
      transport_->Send(seat->connection(), LinkOrder{scheduler_.epoch(), next});
      next = seat->hello().address;
    }
  }

  void Tick() {
    if (In(ClusterState::kStopping)) {
      waited_ += kTick;
      return;
    }
    for (Seat& seat : roster_.seats()) {
      if (const Status overdue = seat.Elapse(kTick, patience_); !overdue.ok()) Lose(seat, overdue);
    }
    if (!broken_link_.ok()) Interrupt(std::exchange(broken_link_, OkStatus()));
    if (refusing_ || In(ClusterState::kReady)) return LinkIfLoaded();

    // A load takes as long as it takes, provided that it advances and that nobody is missing.
    const Seat* absent = roster_.FirstIn(Phase::kAbsent);
    if (absent != nullptr || roster_.FirstIn(Phase::kLoading) == nullptr) waited_ += kTick;
    const std::chrono::milliseconds limit = In(ClusterState::kStarting) ? patience_.join : patience_.rejoin;
    if (waited_ > limit) GiveUp(absent, limit);
    LinkIfLoaded();
  }

  void GiveUp(const Seat* absent, std::chrono::duration<double> waited) {
    std::string reason = trouble_.ok() ? "the workers have not linked" : std::string(Message(trouble_));
    if (absent != nullptr) {
      reason = fmt::format("{}{} has not joined in {:g} s; start it with `caravan worker --join {} --node {}`",
                           trouble_.ok() ? "" : reason + "; ", absent->Title(), waited.count(), address().ToString(),
                           absent->planned().node);
    }
    if (In(ClusterState::kStarting)) return Halt({StatusCode::kUnavailable, reason});
    Log(LogLevel::kError, "failing requests: {}", reason);
    Refuse({StatusCode::kUnavailable, reason});
  }

  void Lose(Seat& seat, const Status& reason) {
    if (launched_nodes_.contains(seat.planned().node)) {
      Halt(reason);  // dismisses it with the rest, so that if it still runs it has no failure of its own to tell
    } else {
      transport_->Close(seat.connection());
      Interrupt(reason);
    }
    seat.Vacate();
  }

  // The survivors keep their weights, and every sequence is computed again from its tokens once they are relinked.
  void Interrupt(const Status& reason) {
    if (In(ClusterState::kStarting) || In(ClusterState::kStopping)) return Halt(reason);
    Log(LogLevel::kWarning, "{}", Message(reason));
    scheduler_.Interrupt();
    broken_link_ = OkStatus();
    for (Seat& seat : roster_.seats()) {
      if (seat.phase() > Phase::kLoaded) seat.Enter(Phase::kLoaded);
    }
    trouble_ = reason;
    Enter(ClusterState::kRecovering);
  }

  void BecomeReady() {
    if (In(ClusterState::kRecovering)) Log(LogLevel::kInfo, "the cluster has recovered");
    scheduler_.Resume();
    trouble_ = OkStatus();
    refusing_ = false;
    Enter(ClusterState::kReady);
  }

  void Halt(const Status& reason) {
    if (In(ClusterState::kStopping)) return;
    scheduler_.Interrupt();
    Refuse(reason);
    for (const Seat& seat : roster_.seats()) transport_->Send(seat.connection(), Dismissal{});
    Enter(ClusterState::kStopping);
  }

  void Refuse(const Status& reason) {
    trouble_ = reason;
    refusing_ = true;
    scheduler_.FailAll(Refusal());
  }

  Status Refusal() const { return {StatusCode::kUnavailable, trouble_.message()}; }

  bool In(ClusterState state) const { return status_.state == state; }

  void Enter(ClusterState state) {
    if (std::exchange(status_.state, state) != state) waited_ = {};
    state_changed_.notify_all();
  }

  std::string Awaited() const {
    if (const Seat* seat = roster_.FirstIn(Phase::kAbsent)) return fmt::format("waiting for {} to join", seat->Title());
    if (const Seat* seat = roster_.FirstIn(Phase::kLoading)) return fmt::format("{} is loading", seat->Title());
    return "the stages are linking";
  }

  const Patience patience_;
  const std::map<std::string, LoadOrder> load_orders_;  // by worker
  const std::vector<FileHeader> headers_;
  const std::set<std::string> launched_nodes_;  // whose lost workers nothing would replace
  const std::unique_ptr<Transport> transport_;
  const SecretFile secret_file_;  // removed while the port is still ours

  mutable std::mutex mutex_;
  std::condition_variable state_changed_;
  Roster roster_;
  Scheduler scheduler_;
  Listeners listeners_;
  ClusterStatus status_;                 // the fields that neither the roster nor the scheduler knows
  Status trouble_;                       // why the cluster recovers or stops
  Status broken_link_;                   // acted on at the next tick
  bool refusing_ = false;                // requests fail at once, with `trouble_`
  std::chrono::milliseconds waited_{0};  // in this state

  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Coordinator> Coordinator::Start(Reception reception, const ClusterConfig& config,
                                                const Checkpoint& checkpoint, const Plan& plan,
                                                const CoordinatorOptions& options) {
  return std::make_unique<Driver>(std::move(reception), config, checkpoint, plan, options);
}

}  // namespace caravan
