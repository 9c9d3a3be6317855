#include "coordinator/coordinator.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "coordinator/mask_sender.h"
#include "coordinator/schedule/draft_relay.h"
#include "coordinator/schedule/scheduler.h"
#include "coordinator/supervisor.h"
#include "model/checkpoint.h"
#include "model/dense_type.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// Time is counted in ticks that the coordinator was awake for, so its own suspension makes no worker look silent.
constexpr std::chrono::milliseconds kTick{100};

std::string GroupLink(const Heartbeat& heartbeat) {
  if (heartbeat.memory_peers == 0) return heartbeat.network_peers == 0 ? "" : "tcp";
  return heartbeat.network_peers == 0 ? "shared memory" : "shared memory and tcp";
}

void Fill(const Seat& seat, WorkerStatus& status) {
  const Heartbeat& heartbeat = seat.heartbeat();
  status.pid = seat.hello().pid;
  status.loaded = seat.LoadedShare();
  status.resident_bytes = heartbeat.resident_bytes;
  status.expert_cache = heartbeat.expert_cache;
  status.disk = heartbeat.disk;
  status.pipeline_bytes = heartbeat.pipeline_bytes;
  status.group_bytes = heartbeat.group_bytes;
  status.group_link = GroupLink(heartbeat);
}

// Hands the transport's events to the supervisor, and carries out what the scheduler decides.
class Driver final : public Coordinator, private Supervisor::Client {
 public:
  Driver(Reception reception, const ClusterConfig& config, const Checkpoint& checkpoint, const Plan& plan,
         const CoordinatorOptions& options)
      : max_waiting_(options.max_waiting),
        deployment_(config, checkpoint, std::move(reception.headers)),
        transport_(std::move(reception.transport)),
        secret_file_(std::move(reception.secret_file)),
        supervisor_(*this, *transport_, deployment_, plan, options.replan, options.patience),
        status_(StartingStatus(WithDenseType(checkpoint.model(), config.dense_type), plan)),
        masks_(*transport_) {
    status_.prefix_cache = config.prefix_cache;
    status_.speculation = config.speculation;
    if (options.drafter != nullptr) {
      status_.draft_model = options.drafter->Describe().model;
      drafts_.emplace(*options.drafter, [this](const Proposal& proposal) {
        const std::lock_guard lock(mutex_);
        scheduler_->Propose(proposal);
        transport_->Wake();
      });
    }
    Adopt(plan);
    for (Transport::Event& hello : reception.arrivals) supervisor_.Handle(std::move(hello));
    thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
  }

  ~Driver() override {
    thread_.request_stop();
    Stop(OkStatus());
    thread_.join();
  }

  const Address& address() const override { return transport_->address(); }

  StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) override {
    std::unique_lock lock(mutex_);
    const bool settled =
        news_.wait_for(lock, timeout, [&] { return In(ClusterState::kReady) || In(ClusterState::kStopping); });
    if (In(ClusterState::kStopping)) return supervisor_.trouble();
    return settled;
  }

  void Stop(const Status& reason) override {
    const std::lock_guard lock(mutex_);
    supervisor_.Halt(reason.ok() ? Error(StatusCode::kCancelled, "the cluster is stopping") : reason);
    transport_->Wake();
  }

  StatusOr<RequestId> Submit(Request request, Listener listener) override {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(supervisor_.Refusal());
    ASSIGN_OR_RETURN(const RequestId id, scheduler_->Submit(std::move(request)));
    listeners_[id] = std::make_shared<Listener>(std::move(listener));
    transport_->Wake();
    return id;
  }

  void Cancel(RequestId id) override {
    Listeners::node_type ended;  // destroyed outside the lock, since what it owns may call in here
    const std::lock_guard lock(mutex_);
    ended = listeners_.extract(id);
    scheduler_->Cancel(id);
    transport_->Wake();
  }

  ClusterStatus Describe() const override {
    const std::lock_guard lock(mutex_);
    ClusterStatus status = status_;
    status.state = supervisor_.state();
    status.detail = supervisor_.Detail();
    status.plan = supervisor_.plan();
    status.loaded = roster().LoadedShare();
    for (size_t i = 0; i < status.workers.size(); ++i) Fill(roster().seats()[i], status.workers[i]);
    status.running = scheduler_->running();
    status.waiting = scheduler_->waiting();
    status.free_pages = scheduler_->free_pages();
    const SchedulerCounters counters = scheduler_->counters();
    status.preemptions = counters.preemptions;
    status.cached_pages = counters.cached_pages;
    status.tokens = {.prompt = counters.computed_tokens,
                     .cached = counters.cached_tokens,
                     .from_disk = counters.loaded_tokens,
                     .generated = status_.tokens.generated,
                     .drafted = counters.drafted_tokens,
                     .accepted = counters.accepted_tokens};
    return status;
  }

  Status CollectTallies(const std::function<Status(std::string_view piece)>& take) override {
    const std::lock_guard only_collector(collecting_);
    std::unique_lock lock(mutex_);
    const Epoch start = epoch();
    const auto is_sound = [&] { return In(ClusterState::kReady) && epoch() == start; };
    for (const Seat& seat : roster().seats()) {
      for (int taken = 0;;) {
        tally_ = {.asked = &seat};
        if (is_sound()) transport_->Send(seat.connection(), TallyRequest{start, taken});
        news_.wait(lock, [&] { return tally_.asked == nullptr || !is_sound(); });
        if (!is_sound()) {
          return Error(StatusCode::kUnavailable, "cannot collect the tallies: {}",
                       In(ClusterState::kReady) ? "a worker was lost" : supervisor_.Detail());
        }
        const std::vector<std::string> pieces = std::move(tally_.pieces);
        if (pieces.empty()) break;
        lock.unlock();
        for (const std::string& piece : pieces) RETURN_IF_ERROR(take(piece));
        lock.lock();
        taken += static_cast<int>(pieces.size());
      }
    }
    return OkStatus();
  }

 private:
  using Listeners = std::map<RequestId, std::shared_ptr<Listener>>;
  using Deliveries = std::vector<std::pair<std::shared_ptr<Listener>, Update>>;

  struct Tally {
    const Seat* asked = nullptr;  // until it has answered
    std::vector<std::string> pieces;
  };

  // Steps leave before the draft model or any listener is called, so the stages never wait for those.
  void Serve(const std::stop_token& stop) {
    Clock::time_point tick_due = Clock::now() + kTick;
    for (bool done = false; !done;) {
      std::optional<Transport::Event> event = transport_->Next(tick_due);
      std::unique_lock lock(mutex_);
      if (event) supervisor_.Handle(*std::move(event));
      if (Clock::now() >= tick_due) {
        supervisor_.Elapse(kTick);
        tick_due = Clock::now() + kTick;
      }
      Commands commands = scheduler_->Advance();
      Dispatch(commands);
      Deliveries deliveries = MatchListeners(std::move(commands.notices));
      done = stop.stop_requested() && supervisor_.HasStopped();
      lock.unlock();
      if (drafts_) drafts_->CarryOut(std::move(commands.drafts));
      for (auto& [listener, update] : deliveries) (*listener)(std::move(update));
    }
  }

  void Dispatch(Commands& commands) {
    std::vector<ConnectionId> first_stage;
    for (const Seat& member : roster().Members(0)) first_stage.push_back(member.connection());
    for (Step& step : commands.steps) transport_->SendToAll(first_stage, Transit{std::move(step)});
    for (MaskOrder& order : commands.masks) masks_.Send(roster().Sampler().connection(), std::move(order));
  }

  Deliveries MatchListeners(std::vector<Notice> notices) {
    Deliveries deliveries;
    for (Notice& notice : notices) {
      const auto found = listeners_.find(notice.request);
      if (found == listeners_.end()) continue;
      const bool last = notice.last();
      status_.tokens.generated += std::ssize(notice.update.tokens);
      deliveries.emplace_back(found->second, std::move(notice.update));
      if (last) listeners_.erase(found);
    }
    return deliveries;
  }

  Epoch epoch() const override { return scheduler_->epoch(); }

  void Adopt(const Plan& plan) override {
    SchedulerLimits limits = deployment_.LimitsOf(plan);
    limits.max_waiting = max_waiting_;
    limits.draft_model = drafts_.has_value();
    scheduler_.emplace(limits);
  }

  void Resume() override {
    scheduler_->Resume();
    news_.notify_all();
  }

  void Interrupt() override {
    scheduler_->Interrupt();
    news_.notify_all();
  }

  void FailAll(const Status& reason) override { scheduler_->FailAll(reason); }

  Status Take(StepReport report) override {
    RETURN_IF_ERROR(scheduler_->Absorb(std::move(report.result), report.busy));
    for (const Seat& seat : roster().seats()) {
      status_.workers[roster().IndexOf(seat)].busy += report.busy[seat.planned().stage];
    }
    ++status_.steps;
    return OkStatus();
  }

  Status Take(const Seat& seat, TallyReport report) override {
    if (report.epoch != epoch()) return OkStatus();
    if (&seat != tally_.asked) return Invalid("it sent tallies unasked");
    tally_ = {.pieces = std::move(report.pieces)};
    news_.notify_all();
    return OkStatus();
  }

  const Roster& roster() const { return supervisor_.roster(); }
  bool In(ClusterState state) const { return supervisor_.state() == state; }

  const int max_waiting_;
  const Deployment deployment_;
  const std::unique_ptr<Transport> transport_;
  const SecretFile secret_file_;  // removed while the port is still ours
  std::mutex collecting_;

  mutable std::mutex mutex_;
  std::condition_variable news_;  // of the cluster's state, or of tallies
  Supervisor supervisor_;
  std::optional<Scheduler> scheduler_;  // made anew for each plan
  Listeners listeners_;
  ClusterStatus status_;  // the fields that neither the supervisor nor the scheduler knows
  Tally tally_;

  // These call in from other threads, so they end first.
  MaskSender masks_;
  std::optional<DraftRelay> drafts_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Coordinator> Coordinator::Start(Reception reception, const ClusterConfig& config,
                                                const Checkpoint& checkpoint, const Plan& plan,
                                                const CoordinatorOptions& options) {
  return std::make_unique<Driver>(std::move(reception), config, checkpoint, plan, options);
}

}  // namespace caravan
