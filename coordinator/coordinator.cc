#include "coordinator/coordinator.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "coordinator/mask_sender.h"
#include "coordinator/members/keep_alive_launcher.h"
#include "coordinator/members/supervisor.h"
#include "coordinator/schedule/draft/draft_relay.h"
#include "coordinator/schedule/scheduler.h"
#include "model/checkpoint.h"
#include "model/memory/dense_type.h"

namespace caravan::coordinator {
namespace {

using Clock = std::chrono::steady_clock;

// The supervisor's time advances by one tick however late that tick is, so that suspending the coordinator does not
// make its workers seem silent.
constexpr std::chrono::milliseconds kTick{100};

std::string GroupLink(const proto::Heartbeat& heartbeat) {
  if (heartbeat.memory_peers == 0) return heartbeat.network_peers == 0 ? "" : "tcp";
  return heartbeat.network_peers == 0 ? "shared memory" : "shared memory and tcp";
}

WorkerStatus StatusOf(const WorkerRecord& worker, const plan::PlannedWorker& planned) {
  const proto::Heartbeat& heartbeat = worker.session().heartbeat();
  const double share =
      static_cast<double>(heartbeat.loaded_bytes) / static_cast<double>(std::max<int64_t>(planned.weight_bytes, 1));
  return {.pid = worker.session().hello().pid,
          .loaded = worker.state() > WorkerState::kLoading   ? 1
                    : worker.state() < WorkerState::kLoading ? 0
                                                             : std::clamp(share, 0.0, 1.0),
          .resident_bytes = heartbeat.resident_bytes,
          .expert_cache = heartbeat.expert_cache,
          .disk = heartbeat.disk,
          .pipeline_bytes = heartbeat.pipeline_bytes,
          .group_bytes = heartbeat.group_bytes,
          .group_link = GroupLink(heartbeat),
          .busy = worker.busy(),
          .major_faults = heartbeat.major_faults,
          .locked_bytes = heartbeat.locked_bytes,
          .downloaded_bytes = heartbeat.downloaded_bytes,
          .download_bytes = heartbeat.download_bytes,
          .device = heartbeat.device};
}

void AddWorkers(const Supervisor& supervisor, ClusterStatus& status) {
  const Assignment& assignment = supervisor.pipeline().assignment();
  status.plan = assignment.plan;
  status.workers.clear();
  double loaded = 0;
  double total = 0;
  for (size_t rank = 0; rank < assignment.ids.size(); ++rank) {
    const plan::PlannedWorker& planned = assignment.plan.workers[rank];
    status.workers.push_back(StatusOf(supervisor.registry().at(assignment.ids[rank]), planned));
    total += static_cast<double>(planned.weight_bytes);
    loaded += static_cast<double>(planned.weight_bytes) * status.workers.back().loaded;
  }
  status.loaded = loaded / std::max(total, 1.0);
  for (const WorkerRecord& worker : supervisor.registry().workers()) {
    if (worker.IsConnected() && !assignment.Has(worker.id()))
      status.standby.push_back(plan::WorkerName(worker.id().node, worker.id().index));
  }
}

void AddRequests(const schedule::Scheduler& scheduler, ClusterStatus& status) {
  const schedule::SchedulerCounters counters = scheduler.counters();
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
class Driver final : public Coordinator, private SupervisorClient {
 public:
  Driver(ClusterListener port, const config::ClusterConfig& config, const model::Checkpoint& checkpoint,
         const plan::Plan& plan, const CoordinatorOptions& options)
      : max_waiting_(options.max_waiting),
        hashes_pages_(!config.cache_dir.empty()),
        transport_(std::move(port.transport)),
        secret_file_(std::move(port.secret_file)),
        launcher_(options.launcher, *transport_),
        supervisor_(*this, *transport_, Deployment::Of(checkpoint, std::move(port.headers)), config, plan,
                    {options.timeouts, launcher_.get(), options.recovers, options.measure_links}),
        status_(StartingStatus(model::WithDenseType(checkpoint.model(), config.dense_type), plan)),
        masks_(*transport_) {
    status_.prefix_cache = config.prefix_cache;
    status_.speculation = config.speculation;
    if (options.drafter != nullptr) {
      status_.draft_model = options.drafter->Describe().model;
      drafts_.emplace(*options.drafter, [this](const schedule::Proposal& proposal) {
        const MutexLock lock(mutex_);
        scheduler_->Propose(proposal);
        transport_->Wake();
      });
    }
    for (proto::Transport::Event& hello : port.hellos) supervisor_.Handle(std::move(hello));
    thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
  }

  ~Driver() override {
    thread_.request_stop();
    Stop(OkStatus());
    thread_.join();
  }

  const Address& address() const override { return transport_->address(); }

  StatusOr<bool> WaitUntilReady(std::chrono::milliseconds timeout) override {
    MutexLock lock(mutex_);
    const bool in_time = changed_.wait_for(lock, timeout, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return In(ClusterState::kReady) || In(ClusterState::kStopping);
    });
    if (In(ClusterState::kStopping)) return supervisor_.lifecycle().error();
    return in_time;
  }

  void Stop(const Status& reason) override { StopWith(reason, StopMode::kDismissAll); }
  void StepDown(const Status& reason) override { StopWith(reason, StopMode::kKeepExternal); }

  Status Scale(const std::string& node, int workers) override {
    MutexLock lock(mutex_);
    const uint64_t ticket = ++scale_requests_;
    supervisor_.Scale({ticket, node, workers});
    changed_.wait(lock, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return scale_outcomes_.contains(ticket); });
    return scale_outcomes_.extract(ticket).mapped();
  }

  StatusOr<RequestId> Submit(Request request, Listener listener) override {
    schedule::PreparedRequest prepared(std::move(request), hashes_pages_);
    const MutexLock lock(mutex_);
    RETURN_IF_ERROR(supervisor_.CheckAdmitsRequests());
    ASSIGN_OR_RETURN(const RequestId id, scheduler_->Submit(std::move(prepared)));
    listeners_[id] = std::make_shared<Listener>(std::move(listener));
    transport_->Wake();
    return id;
  }

  void Cancel(RequestId id) override {
    Listeners::node_type ended;  // is destroyed after the unlock, since its captures may call the coordinator
    const MutexLock lock(mutex_);
    ended = listeners_.extract(id);
    if (scheduler_) scheduler_->Cancel(id);
    transport_->Wake();
  }

  ClusterStatus Describe() const override {
    const MutexLock lock(mutex_);
    ClusterStatus status = status_;
    status.state = supervisor_.lifecycle().state();
    status.detail = supervisor_.Detail();
    status.change = supervisor_.DescribeRescale();
    AddWorkers(supervisor_, status);
    status.free_pages = status.plan.pages;
    if (scheduler_) AddRequests(*scheduler_, status);
    return status;
  }

  Status CollectStats(const std::function<Status(std::string_view piece)>& take) override {
    const MutexLock only_collector(collecting_);
    MutexLock lock(mutex_);
    const proto::Epoch start = epoch();
    const auto is_intact = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return In(ClusterState::kReady) && epoch() == start;
    };
    std::vector<proto::ConnectionId> workers;
    for (const WorkerId& id : supervisor_.pipeline().assignment().ids)
      workers.push_back(supervisor_.registry().at(id).session().connection());
    for (const proto::ConnectionId worker : workers) {
      for (int taken = 0;;) {
        collection_ = {.asked = worker};
        if (is_intact()) transport_->Send(worker, proto::StatsRequest{start, taken});
        changed_.wait(lock, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !collection_.asked || !is_intact(); });
        if (!is_intact()) {
          return Error(StatusCode::kUnavailable, "cannot collect the statistics: {}",
                       In(ClusterState::kReady) ? "a worker was lost" : supervisor_.Detail());
        }
        const std::vector<std::string> pieces = std::move(collection_.pieces);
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

  struct StatsCollection {
    std::optional<proto::ConnectionId> asked;  // until it has answered
    std::vector<std::string> pieces;
  };

  // The event loop. It sends steps before it calls the draft model or any listener, so the stages never wait for those.
  void Serve(const std::stop_token& stop) {
    Clock::time_point tick_due = Clock::now();
    for (bool done = false; !done;) {
      std::optional<proto::Transport::Event> event = launcher_.Next(tick_due);
      MutexLock lock(mutex_);
      if (event) supervisor_.Handle(*std::move(event));
      if (Clock::now() >= tick_due) {
        supervisor_.Elapse(kTick);
        tick_due = Clock::now() + kTick;
      }
      schedule::Commands commands = scheduler_ ? scheduler_->Advance() : schedule::Commands();
      Dispatch(commands);
      Deliveries deliveries = MatchListeners(std::move(commands.notices));
      done = stop.stop_requested() && supervisor_.lifecycle().HasStopped();
      lock.unlock();
      if (drafts_) drafts_->CarryOut(std::move(commands.drafts));
      for (auto& [listener, update] : deliveries) (*listener)(std::move(update));
    }
  }

  void StopWith(const Status& reason, StopMode mode) {
    const MutexLock lock(mutex_);
    supervisor_.Stop(reason.ok() ? Error(StatusCode::kCancelled, "the cluster is stopping") : reason, mode);
    transport_->Wake();
  }

  void Dispatch(schedule::Commands& commands) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const ActivePipeline& pipeline = supervisor_.pipeline();
    for (proto::Step& step : commands.steps)
      transport_->SendToAll(pipeline.first_stage(), proto::StageInput{std::move(step)});
    for (schedule::MaskOrder& order : commands.masks) masks_.Send(pipeline.sampler(), std::move(order));
    for (const proto::LoopStop& stop : commands.stops) transport_->Send(pipeline.sampler(), stop);
  }

  Deliveries MatchListeners(std::vector<schedule::Notice> notices) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Deliveries deliveries;
    for (schedule::Notice& notice : notices) {
      const auto found = listeners_.find(notice.request);
      if (found == listeners_.end()) continue;
      const bool last = notice.last();
      status_.tokens.generated += std::ssize(notice.update.tokens);
      deliveries.emplace_back(found->second, std::move(notice.update));
      if (last) listeners_.erase(found);
    }
    return deliveries;
  }

  // The supervisor calls these, and is itself only called with the mutex held.
  proto::Epoch epoch() const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return scheduler_ ? scheduler_->epoch() : 0;
  }
  bool idle() const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !scheduler_ || scheduler_->running() + scheduler_->waiting() == 0;
  }
  bool drained() const override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return scheduler_->drained(); }

  void Adopt(schedule::SchedulerLimits limits) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    limits.max_waiting = max_waiting_;
    limits.draft_model = drafts_.has_value();
    if (scheduler_) return scheduler_->Adopt(limits);
    scheduler_.emplace(limits);
  }

  void Resume() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    scheduler_->Resume();
    changed_.notify_all();
  }

  void DrainRequests() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { scheduler_->Drain(); }

  void Interrupt(const schedule::Loss& loss) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (In(ClusterState::kReady)) ++status_.pauses;
    if (scheduler_) scheduler_->Interrupt(loss);
    changed_.notify_all();
  }

  void FailAll(const Status& reason) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (scheduler_) scheduler_->FailAll(reason);
  }

  void FinishScale(uint64_t ticket, const Status& outcome) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    scale_outcomes_[ticket] = outcome;
    changed_.notify_all();
  }

  Status OnResult(proto::StepReport report) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    RETURN_IF_ERROR(scheduler_->OnResult(std::move(report.result), report.busy));
    ++status_.steps;
    return OkStatus();
  }

  Status OnResult(proto::LoopTokens tokens) override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return scheduler_->OnResult(std::move(tokens));
  }

  Status OnResult(proto::ConnectionId connection, proto::StatsReport report) override
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (report.epoch != epoch()) return OkStatus();
    if (connection != collection_.asked) return Invalid("it sent statistics unasked");
    collection_ = {.pieces = std::move(report.pieces)};
    changed_.notify_all();
    return OkStatus();
  }

  bool In(ClusterState state) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return supervisor_.lifecycle().state() == state;
  }

  const int max_waiting_;
  const bool hashes_pages_;
  const std::unique_ptr<proto::Transport> transport_;
  const proto::SecretFile
      secret_file_;             // follows `transport_`, so that the file is removed while the port is still ours
  KeepAliveLauncher launcher_;  // only the event loop calls its Next
  Mutex collecting_ ABSL_ACQUIRED_BEFORE(mutex_);  // lets one CollectStats run at a time

  mutable Mutex mutex_;
  std::condition_variable_any changed_;  // signals a new cluster state, statistics or scale outcome
  Supervisor supervisor_ ABSL_GUARDED_BY(mutex_);
  std::optional<schedule::Scheduler> scheduler_ ABSL_GUARDED_BY(mutex_);  // exists once the first plan has loaded
  Listeners listeners_ ABSL_GUARDED_BY(mutex_);
  ClusterStatus status_ ABSL_GUARDED_BY(mutex_);  // the fields that neither supervisor nor scheduler knows
  StatsCollection collection_ ABSL_GUARDED_BY(mutex_);
  uint64_t scale_requests_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, Status> scale_outcomes_ ABSL_GUARDED_BY(mutex_);  // by ticket

  // These have threads that use the members above, so they come last and are destroyed first.
  MaskSender masks_;
  std::optional<schedule::DraftRelay> drafts_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Coordinator> Coordinator::Start(ClusterListener listener, const config::ClusterConfig& config,
                                                const model::Checkpoint& checkpoint, const plan::Plan& plan,
                                                const CoordinatorOptions& options) {
  return std::make_unique<Driver>(std::move(listener), config, checkpoint, plan, options);
}

}  // namespace caravan::coordinator
