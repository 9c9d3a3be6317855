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
#include "coordinator/members/attended_crew.h"
#include "coordinator/members/supervisor.h"
#include "coordinator/schedule/draft/draft_relay.h"
#include "coordinator/schedule/scheduler.h"
#include "model/checkpoint.h"
#include "model/memory/dense_type.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// Time is counted in ticks that the coordinator was awake for, so its own suspension makes no worker look silent.
constexpr std::chrono::milliseconds kTick{100};

std::string GroupLink(const Heartbeat& heartbeat) {
  if (heartbeat.memory_peers == 0) return heartbeat.network_peers == 0 ? "" : "tcp";
  return heartbeat.network_peers == 0 ? "shared memory" : "shared memory and tcp";
}

WorkerStatus StatusOf(const Seat& seat, const PlannedWorker& planned) {
  const Holder& holder = seat.holder;
  const Heartbeat& heartbeat = holder.heartbeat;
  const double share =
      static_cast<double>(heartbeat.loaded_bytes) / static_cast<double>(std::max<int64_t>(planned.weight_bytes, 1));
  return {.pid = holder.hello.pid,
          .loaded = holder.state > MemberState::kLoading   ? 1
                    : holder.state < MemberState::kLoading ? 0
                                                           : std::clamp(share, 0.0, 1.0),
          .resident_bytes = heartbeat.resident_bytes,
          .expert_cache = heartbeat.expert_cache,
          .disk = heartbeat.disk,
          .pipeline_bytes = heartbeat.pipeline_bytes,
          .group_bytes = heartbeat.group_bytes,
          .group_link = GroupLink(heartbeat),
          .busy = seat.busy,
          .major_faults = heartbeat.major_faults,
          .locked_bytes = heartbeat.locked_bytes,
          .downloaded_bytes = heartbeat.downloaded_bytes,
          .download_bytes = heartbeat.download_bytes,
          .device = heartbeat.device};
}

void AddWorkers(const Supervisor& supervisor, ClusterStatus& status) {
  const Lineup& lineup = supervisor.lineup();
  status.plan = lineup.plan;
  status.workers.clear();
  double loaded = 0;
  double total = 0;
  for (size_t place = 0; place < lineup.seats.size(); ++place) {
    const PlannedWorker& planned = lineup.plan.workers[place];
    status.workers.push_back(StatusOf(supervisor.roster().at(lineup.seats[place]), planned));
    total += static_cast<double>(planned.weight_bytes);
    loaded += static_cast<double>(planned.weight_bytes) * status.workers.back().loaded;
  }
  status.loaded = loaded / std::max(total, 1.0);
  for (const Seat& seat : supervisor.roster().seats()) {
    if (seat.IsTaken() && !lineup.Has(seat.id)) status.standby.push_back(WorkerName(seat.id.node, seat.id.index));
  }
}

void AddWork(const Scheduler& scheduler, ClusterStatus& status) {
  const SchedulerCounters counters = scheduler.counters();
  status.running = scheduler.running();
  status.waiting = scheduler.waiting();
  // While a new plan loads, the scheduler still counts the pages of the old.
  status.free_pages = std::min(scheduler.free_pages(), status.plan.pages);
  status.cached_pages = std::min(counters.cached_pages, status.free_pages);
  status.preemptions = counters.preemptions;
  status.tokens = {.prompt = counters.computed_tokens,
                   .cached = counters.cached_tokens,
                   .from_disk = counters.loaded_tokens,
                   .generated = status.tokens.generated,
                   .drafted = counters.drafted_tokens,
                   .accepted = counters.accepted_tokens};
}

// Hands the transport's events to the supervisor, and carries out what the scheduler decides.
class Driver final : public Coordinator, private Supervisor::Client {
 public:
  Driver(Reception reception, const ClusterConfig& config, const Checkpoint& checkpoint, const Plan& plan,
         const CoordinatorOptions& options)
      : max_waiting_(options.max_waiting),
        hashes_pages_(!config.cache_dir.empty()),
        transport_(std::move(reception.transport)),
        secret_file_(std::move(reception.secret_file)),
        crew_(options.crew, *transport_),
        supervisor_(*this, *transport_, Deployment::Of(checkpoint, std::move(reception.headers)), config, plan,
                    {options.patience, crew_.get(), options.recovers, options.weigh_links}),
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

  void Stop(const Status& reason) override { Halt(reason, Supervisor::Farewell::kDismissAll); }
  void StepDown(const Status& reason) override { Halt(reason, Supervisor::Farewell::kKeepExternal); }

  Status Scale(const std::string& node, int workers) override {
    std::unique_lock lock(mutex_);
    const uint64_t ticket = ++scale_requests_;
    supervisor_.Scale({ticket, node, workers});
    news_.wait(lock, [&] { return answers_.contains(ticket); });
    return answers_.extract(ticket).mapped();
  }

  StatusOr<RequestId> Submit(Request request, Listener listener) override {
    PreparedRequest prepared(std::move(request), hashes_pages_);
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(supervisor_.Refusal());
    ASSIGN_OR_RETURN(const RequestId id, scheduler_->Submit(std::move(prepared)));
    listeners_[id] = std::make_shared<Listener>(std::move(listener));
    transport_->Wake();
    return id;
  }

  void Cancel(RequestId id) override {
    Listeners::node_type ended;  // destroyed outside the lock, since what it owns may call in here
    const std::lock_guard lock(mutex_);
    ended = listeners_.extract(id);
    if (scheduler_) scheduler_->Cancel(id);
    transport_->Wake();
  }

  ClusterStatus Describe() const override {
    const std::lock_guard lock(mutex_);
    ClusterStatus status = status_;
    status.state = supervisor_.state();
    status.detail = supervisor_.Detail();
    status.change = supervisor_.DescribeChange();
    AddWorkers(supervisor_, status);
    status.free_pages = status.plan.pages;
    if (scheduler_) AddWork(*scheduler_, status);
    return status;
  }

  Status CollectTallies(const std::function<Status(std::string_view piece)>& take) override {
    const std::lock_guard only_collector(collecting_);
    std::unique_lock lock(mutex_);
    const Epoch start = epoch();
    const auto is_sound = [&] { return In(ClusterState::kReady) && epoch() == start; };
    std::vector<ConnectionId> workers;
    for (const SeatId& id : supervisor_.lineup().seats)
      workers.push_back(supervisor_.roster().at(id).holder.connection);
    for (const ConnectionId worker : workers) {
      for (int taken = 0;;) {
        tally_ = {.asked = worker};
        if (is_sound()) transport_->Send(worker, TallyRequest{start, taken});
        news_.wait(lock, [&] { return !tally_.asked || !is_sound(); });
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
    std::optional<ConnectionId> asked;  // until it has answered
    std::vector<std::string> pieces;
  };

  // Steps leave before the draft model or any listener is called, so the stages never wait for those.
  void Serve(const std::stop_token& stop) {
    Clock::time_point tick_due = Clock::now();
    for (bool done = false; !done;) {
      std::optional<Transport::Event> event = crew_.Next(tick_due);
      std::unique_lock lock(mutex_);
      if (event) supervisor_.Handle(*std::move(event));
      if (Clock::now() >= tick_due) {
        supervisor_.Elapse(kTick);
        tick_due = Clock::now() + kTick;
      }
      Commands commands = scheduler_ ? scheduler_->Advance() : Commands();
      Dispatch(commands);
      Deliveries deliveries = MatchListeners(std::move(commands.notices));
      done = stop.stop_requested() && supervisor_.HasStopped();
      lock.unlock();
      if (drafts_) drafts_->CarryOut(std::move(commands.drafts));
      for (auto& [listener, update] : deliveries) (*listener)(std::move(update));
    }
  }

  void Halt(const Status& reason, Supervisor::Farewell farewell) {
    const std::lock_guard lock(mutex_);
    supervisor_.Halt(reason.ok() ? Error(StatusCode::kCancelled, "the cluster is stopping") : reason, farewell);
    transport_->Wake();
  }

  void Dispatch(Commands& commands) {
    for (Step& step : commands.steps) transport_->SendToAll(supervisor_.first_stage(), Transit{std::move(step)});
    for (MaskOrder& order : commands.masks) masks_.Send(supervisor_.sampler(), std::move(order));
    for (const LoopStop& stop : commands.stops) transport_->Send(supervisor_.sampler(), stop);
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

  Epoch epoch() const override { return scheduler_ ? scheduler_->epoch() : 0; }
  bool idle() const override { return !scheduler_ || scheduler_->running() + scheduler_->waiting() == 0; }
  bool settled() const override { return scheduler_->settled(); }

  void Adopt(SchedulerLimits limits) override {
    limits.max_waiting = max_waiting_;
    limits.draft_model = drafts_.has_value();
    if (scheduler_) return scheduler_->Adopt(limits);
    scheduler_.emplace(limits);
  }

  void Resume() override {
    scheduler_->Resume();
    news_.notify_all();
  }

  void Settle() override { scheduler_->Settle(); }

  void Interrupt(const Loss& loss) override {
    if (In(ClusterState::kReady)) ++status_.pauses;
    if (scheduler_) scheduler_->Interrupt(loss);
    news_.notify_all();
  }

  void FailAll(const Status& reason) override {
    if (scheduler_) scheduler_->FailAll(reason);
  }

  void Answer(uint64_t ticket, const Status& outcome) override {
    answers_[ticket] = outcome;
    news_.notify_all();
  }

  Status Take(StepReport report) override {
    RETURN_IF_ERROR(scheduler_->Absorb(std::move(report.result), report.busy));
    ++status_.steps;
    return OkStatus();
  }

  Status Take(LoopTokens tokens) override { return scheduler_->Absorb(std::move(tokens)); }

  Status Take(ConnectionId connection, TallyReport report) override {
    if (report.epoch != epoch()) return OkStatus();
    if (connection != tally_.asked) return Invalid("it sent tallies unasked");
    tally_ = {.pieces = std::move(report.pieces)};
    news_.notify_all();
    return OkStatus();
  }

  bool In(ClusterState state) const { return supervisor_.state() == state; }

  const int max_waiting_;
  const bool hashes_pages_;
  const std::unique_ptr<Transport> transport_;
  const SecretFile secret_file_;  // removed while the port is still ours
  AttendedCrew crew_;
  std::mutex collecting_;

  mutable std::mutex mutex_;
  std::condition_variable news_;  // of the cluster's state, of tallies, or of answers
  Supervisor supervisor_;
  std::optional<Scheduler> scheduler_;  // from when the workers of the first plan have loaded
  Listeners listeners_;
  ClusterStatus status_;  // the fields that neither the supervisor nor the scheduler knows
  Tally tally_;
  uint64_t scale_requests_ = 0;
  std::map<uint64_t, Status> answers_;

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
