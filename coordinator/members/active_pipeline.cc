#include "coordinator/members/active_pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "coordinator/schedule/cache/rounding.h"

namespace caravan::coordinator {
namespace {

using std::chrono::milliseconds;

// A link usually breaks because a worker has exited. Waiting this long lets that exit arrive, which explains more.
constexpr milliseconds kLinkFailureDelay{300};

// NCCL's communicators take longer to connect.
constexpr int kNcclTimeoutFactor = 4;

}  // namespace

ActivePipeline::ActivePipeline(const config::ClusterConfig& config, const Deployment& deployment,
                               const SupervisorOptions& options, SupervisorClient& client, proto::Transport& transport,
                               WorkerRegistry& registry, Lifecycle& lifecycle)
    : config_(config),
      deployment_(deployment),
      options_(options),
      client_(client),
      transport_(transport),
      registry_(registry),
      lifecycle_(lifecycle) {}

const WorkerRecord* ActivePipeline::FirstIn(WorkerState state) const {
  for (const WorkerId& id : assignment_.ids) {
    if (const WorkerRecord& worker = registry_.at(id); worker.state() == state) return &worker;
  }
  return nullptr;
}

bool ActivePipeline::AllIn(WorkerState state) const {
  return std::ranges::all_of(assignment_.ids, [&](const WorkerId& id) { return registry_.at(id).state() == state; });
}

std::string ActivePipeline::DescribeWait() const {
  if (const WorkerRecord* worker = FirstIn(WorkerState::kAbsent)) {
    return fmt::format("waiting for {} to join", worker->Title());
  }
  if (const WorkerRecord* worker = FirstIn(WorkerState::kReleasing)) {
    return fmt::format("{} is releasing its layers", worker->Title());
  }
  if (const WorkerRecord* worker = FirstIn(WorkerState::kLoading)) {
    return fmt::format("{} is {}", worker->Title(), worker->session().IsDownloading() ? "downloading" : "loading");
  }
  return "the stages are linking";
}

void ActivePipeline::Install(Assignment assignment) {
  if (FirstIn(WorkerState::kLinking) != nullptr || FirstIn(WorkerState::kServing) != nullptr) Interrupt(OkStatus());
  assignment_ = std::move(assignment);
  for (const WorkerId& id : assignment_.ids) registry_.FindOrAdd(id);
  registry_.SetAssigned(assignment_.Workers());
}

void ActivePipeline::SwitchTo(Assignment assignment) {
  Interrupt(OkStatus());
  assignment_ = std::move(assignment);
  link_failed_before_ = false;
}

void ActivePipeline::LinkIfLoaded() {
  if (!AllIn(WorkerState::kLoaded)) return;
  ReportLostCaches();
  const uint64_t rendezvous = NextRendezvous();
  linking_time_ = {};
  first_stage_.clear();
  for (size_t rank = 0; rank < assignment_.ids.size(); ++rank) {
    const plan::PlannedWorker& planned = assignment_.plan.workers[rank];
    WorkerSession& session = registry_.at(assignment_.ids[rank]).session();
    session.BeginLinking();
    if (planned.stage == 0) first_stage_.push_back(session.connection());
    if (planned.spec.share.member == 0) sampler_ = session.connection();
    transport_.Send(session.connection(), assignment_.LinkOrderFor(rank, registry_, client_.epoch(), rendezvous));
  }
}

// Which KV caches have survived is known only once all workers have loaded: one that was cut off may return with its
// own.
void ActivePipeline::ReportLostCaches() {
  CacheIdentity now{.digests = assignment_.digests};
  std::vector<schedule::WorkerArithmetic> arithmetic;
  for (size_t rank = 0; rank < assignment_.ids.size(); ++rank) {
    const WorkerSession& session = registry_.at(assignment_.ids[rank]).session();
    arithmetic.push_back({assignment_.plan.workers[rank].spec, session.hello().processor});
    now.load_ids.push_back(session.load_id());
  }
  schedule::SchedulerLimits limits = deployment_.LimitsOf(config_, assignment_.plan);
  now.rounding = limits.rounding = schedule::RoundingOf(arithmetic, deployment_.routed_layers);
  if (now.digests != caches_.digests || now.rounding != caches_.rounding) {
    client_.Adopt(limits);
  } else {
    for (size_t rank = 0; rank < now.load_ids.size(); ++rank) {
      if (now.load_ids[rank] == caches_.load_ids[rank]) continue;
      client_.Interrupt({.stage = assignment_.plan.workers[rank].stage});
    }
  }
  caches_ = std::move(now);
}

void ActivePipeline::Resume() {
  for (const WorkerId& id : assignment_.ids) registry_.at(id).health().LiftQuarantine();
  link_failed_before_ = false;
  client_.Resume();
  lifecycle_.BecomeReady();
}

void ActivePipeline::Interrupt(const Status& reason, const schedule::Loss& loss) {
  // A cluster that stops for a failure, as one does that is starting or never recovers, reports it once, at the end.
  const bool is_quiet = reason.ok() || reason == lifecycle_.error() || lifecycle_.starting() || !options_.recovers;
  if (!is_quiet) Log(LogLevel::kWarning, "{}", Message(reason));
  client_.Interrupt(loss);
  link_failure_.reset();
  link_failure_age_ = {};
  for (WorkerRecord& worker : registry_.workers()) {
    if (worker.state() <= WorkerState::kLoaded) continue;
    worker.session().Unlink();
    transport_.Send(worker.session().connection(), proto::Unlink{});
  }
  lifecycle_.Pause(reason);
}

void ActivePipeline::OnWorkerLost(const WorkerId& id, const WorkerSession& session, const Status& reason,
                                  bool crashed) {
  schedule::Loss loss;
  const bool has_served = session.load_id() != 0 && std::ranges::count(caches_.load_ids, session.load_id()) > 0;
  if (crashed && has_served) {
    loss.fault =
        schedule::Fault{schedule::Fault::Kind::kDeath, assignment_.PartOf(id).stage, std::string(Message(reason))};
  }
  link_failed_before_ = false;
  Interrupt(reason, loss);
}

StatusOr<bool> ActivePipeline::OnLinkReport(WorkerRecord& worker, const proto::LinkReport& report) {
  if (worker.state() < WorkerState::kLinking || report.epoch != client_.epoch()) return false;
  if (report.status.ok()) {
    if (worker.state() != WorkerState::kLinking) return UnexpectedMessage();
    worker.session().EndLinking();
    return AllIn(WorkerState::kServing);
  }
  if (!absl::IsUnavailable(report.status) && worker.state() == WorkerState::kServing) {
    // The links are intact, but the worker's part of its group's step has failed.
    const Status failure = Error(StatusCode::kUnavailable, "{}: {}", worker.Title(), Message(report.status));
    const int stage = assignment_.PartOf(worker.id()).stage;
    Interrupt(failure,
              {.fault = schedule::Fault{schedule::Fault::Kind::kFailedStep, stage, std::string(Message(failure))}});
  } else if (!link_failure_) {
    link_failure_ = BrokenLink(worker, report);
  }
  return false;
}

// The suspect is the worker at the link's other end if the report names one, and otherwise the reporter.
LinkFailure ActivePipeline::BrokenLink(const WorkerRecord& reporter, const proto::LinkReport& report) const {
  for (const WorkerId& id : assignment_.ids) {
    const WorkerRecord& peer = registry_.at(id);
    if (peer.session().hello().address != report.peer) continue;
    return {reporter.Failure(fmt::format("it cannot reach {} at {}: {}", peer.Title(), report.peer->ToString(),
                                         Message(report.status))),
            id};
  }
  return {reporter.Failure(Message(report.status)), reporter.id()};
}

StatusOr<bool> ActivePipeline::OnStepReport(const WorkerRecord& worker, proto::StepReport report) {
  // The epoch is checked first, since a stale report may come from a worker that no longer samples.
  if (report.result.epoch != client_.epoch()) return false;
  if (worker.session().connection() != sampler_ || std::ssize(report.busy) != assignment_.plan.StageCount()) {
    return UnexpectedMessage();
  }
  for (size_t rank = 0; rank < assignment_.ids.size(); ++rank) {
    registry_.at(assignment_.ids[rank]).AddBusy(report.busy[assignment_.plan.workers[rank].stage]);
  }
  const Status outcome = report.result.status;
  RETURN_IF_ERROR(client_.OnResult(std::move(report)));
  // After a failed step, workers save nothing to disk until a new epoch begins.
  if (!outcome.ok() && !config_.cache_dir.empty()) Interrupt(outcome);
  return outcome.ok();
}

Status ActivePipeline::OnLoopTokens(const WorkerRecord& worker, proto::LoopTokens tokens) {
  if (tokens.epoch != client_.epoch()) return OkStatus();
  return worker.session().connection() == sampler_ ? client_.OnResult(std::move(tokens)) : UnexpectedMessage();
}

std::optional<LinkFailure> ActivePipeline::CheckLinks(milliseconds time) {
  // A worker cannot link until it has finished its step of the previous epoch, so that time does not count.
  const auto is_working = [&](const WorkerId& id) { return registry_.at(id).session().heartbeat().working; };
  const WorkerRecord* late = FirstIn(WorkerState::kLinking);
  if (late != nullptr && !link_failure_ && std::ranges::none_of(assignment_.ids, is_working)) {
    const milliseconds limit =
        options_.timeouts.link * (config_.gpu_link == config::GpuLink::kNccl ? kNcclTimeoutFactor : 1);
    if ((linking_time_ += time) > limit) {
      link_failure_ = {late->Failure(fmt::format("they have not answered in {:g} s", InSeconds(limit))), late->id()};
    }
  }
  if (!link_failure_ || (link_failure_age_ += time) < kLinkFailureDelay) return std::nullopt;
  link_failure_->repeated = std::exchange(link_failed_before_, true);
  return std::exchange(link_failure_, std::nullopt);
}

}  // namespace caravan::coordinator
