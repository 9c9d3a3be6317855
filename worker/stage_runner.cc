#include "worker/stage_runner.h"

#include <sched.h>

#include <chrono>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/system/machine.h"
#include "base/system/numa.h"
#include "base/system/paging.h"
#include "model/source.h"
#include "worker/membership.h"
#include "worker/nccl/routes.h"
#include "worker/stage.h"

namespace caravan::worker {
namespace {

using Clock = std::chrono::steady_clock;

proto::StatsReport ReportStats(const Stage& stage, const proto::StatsRequest& request) {
  constexpr size_t kEnoughBytes = size_t{4} << 20;
  proto::StatsReport report{request.epoch};
  size_t bytes = 0;
  for (int index = request.first; bytes < kEnoughBytes; ++index) {
    std::string piece = stage.StatsPiece(index);
    if (piece.empty()) break;
    bytes += piece.size();
    report.pieces.push_back(std::move(piece));
  }
  return report;
}

Status PinProcess(const std::vector<int>& cpus) {
  RETURN_IF_ERROR(PinThread(cpus));
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) != 0) return OkStatus();  // new threads still inherit it
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    sched_setaffinity(std::stoi(task.path().filename()), sizeof(mask), &mask);
  }
  return OkStatus();
}

// Sets the CPU affinity and the preferred NUMA node. The threads that the stage starts inherit both.
Status SetCpuAndNumaAffinity(const proto::LoadOrder& order) {
  RETURN_IF_ERROR(PinProcess(order.cpus));
  if (!order.spec.numa_node) return OkStatus();
  if (const Status refusal = PreferNumaNode(*order.spec.numa_node); !refusal.ok()) {
    Log(LogLevel::kWarning, "{}", Message(refusal));
  }
  return OkStatus();
}

}  // namespace

void StageRunner::Run(const std::stop_token& stop) {
  const Status status = LoadAndServe(stop);
  if (!status.ok() && !stop.stop_requested()) EndLoad(status);
}

void StageRunner::WhenLoaded(std::function<void(const Status&)> callback) {
  const MutexLock lock(mutex_);
  if (outcome_) return callback(*outcome_);
  on_loaded_ = std::move(callback);
}

void StageRunner::EndLoad(const Status& outcome) {
  const MutexLock lock(mutex_);
  outcome_ = outcome;
  progress_.working = false;
  faults_at_load_ = MajorFaults();
  if (on_loaded_) std::exchange(on_loaded_, nullptr)(outcome);
}

void StageRunner::BeginEpoch(EpochContext context) {
  const MutexLock lock(mutex_);
  next_epoch_ = std::move(context);
  epoch_queued_.notify_one();
}

proto::Heartbeat StageRunner::Progress() const {
  const MutexLock lock(mutex_);
  proto::Heartbeat progress = progress_;
  if (outcome_) progress.major_faults = MajorFaults() - faults_at_load_;
  return progress;
}

std::optional<Status> StageRunner::outcome() const {
  const MutexLock lock(mutex_);
  return outcome_;
}

Status StageRunner::LoadAndServe(const std::stop_token& stop) {
  if (stop.stop_requested()) return OkStatus();
  if (order_.spec.nccl) RETURN_IF_ERROR(nccl::Require());
  RETURN_IF_ERROR(SetCpuAndNumaAffinity(order_));
  // A download does not count as work for the coordinator's hang detection: it may legitimately pause, and it has
  // timeouts of its own.
  const auto on_download_progress = [&](int64_t done, int64_t total) {
    const MutexLock lock(mutex_);
    progress_.working = false;
    progress_.downloaded_bytes = done;
    progress_.download_bytes = total;
    return !stop.stop_requested();
  };
  const auto on_load_progress = [&](int64_t done, int64_t /*total*/) {
    const MutexLock lock(mutex_);
    progress_.working = true;
    progress_.downloaded_bytes = progress_.download_bytes;
    progress_.loaded_bytes = done;
    return !stop.stop_requested();
  };
  ASSIGN_OR_RETURN(const model::Checkpoint checkpoint,
                   model::OpenShare(order_.model, order_.fingerprint, order_.spec, std::exchange(order_.headers, {}),
                                    on_download_progress));
  if (!on_load_progress(0, 0)) return OkStatus();
  ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Load(checkpoint, order_.spec, on_load_progress));
  Log(LogLevel::kDebug, "loaded layers {}-{}", order_.spec.layers.begin, order_.spec.layers.end - 1);
  EndLoad(OkStatus());

  while (true) {
    RecordIdle(*stage);
    MutexLock lock(mutex_);
    epoch_queued_.wait(lock, stop, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return next_epoch_.has_value(); });
    if (stop.stop_requested()) return OkStatus();
    const EpochContext context = *std::exchange(next_epoch_, std::nullopt);
    lock.unlock();

    const std::stop_callback close(stop, [&] { context.inbox->Close(); });
    // Destroying the exchange fails the other members' steps, so it must live until the coordinator has been told the
    // real cause.
    std::unique_ptr<Exchange> exchange;
    std::unique_ptr<nccl::Routes> routes;
    const Status status = Serve(*stage, context, model::NcclSizesOf(checkpoint.model(), order_.spec), exchange, routes);
    if (!context.inbox->closed().stop_requested())
      context.membership->Report(proto::LinkReport{context.inbox->epoch(), status});
    context.inbox->Close();
  }
}

// Returns when the epoch is over, or with the reason why it cannot go on.
Status StageRunner::Serve(Stage& stage, const EpochContext& context, const model::NcclSizes& sizes,
                          std::unique_ptr<Exchange>& exchange, std::unique_ptr<nccl::Routes>& routes) {
  const std::stop_token closed = context.inbox->closed();
  step_failed_ = false;
  if (context.group) {
    StatusOr<std::unique_ptr<Exchange>> connected = context.membership->port->Connect(*context.group, closed);
    if (!connected.ok()) return {StatusCode::kUnavailable, connected.status().message()};
    exchange = *std::move(connected);
  }
  const std::stop_callback abort(closed, [&] {
    if (exchange) exchange->Abort();
  });
  ASSIGN_OR_RETURN(
      routes,
      nccl::Routes::Open(
          stage.device(),
          {.routes = context.nccl,
           .epoch = context.inbox->epoch(),
           .share = order_.spec.share,
           .sizes = sizes,
           .unique_ids = context.unique_ids.get(),
           .group = exchange.get(),
           .next = context.next.get(),
           .next_members = context.next ? context.next->members() : 0,
           .send_unique_id = [&](proto::NcclUniqueId unique_id) { context.next->SendUniqueId(std::move(unique_id)); }},
          closed));
  context.membership->Report(proto::LinkReport{context.inbox->epoch()});

  while (!closed.stop_requested()) {
    RETURN_IF_ERROR(routes->status());
    RecordIdle(stage);
    std::optional<Inbox::Task> task = context.inbox->Next(proto::kHeartbeatPeriod);
    if (!task) continue;
    if (auto* input = std::get_if<proto::StageInput>(&*task)) {
      RETURN_IF_ERROR(RunStep(stage, context, exchange.get(), *routes, std::move(*input)));
      const MutexLock lock(mutex_);
      progress_.group_bytes += routes->TakeExchangedBytes();
    } else {
      context.membership->Report(ReportStats(stage, std::get<proto::StatsRequest>(*task)));
    }
  }
  return OkStatus();
}

// A single worker's failure is passed down the pipeline with its step. A group member's failure leaves the group out of
// sync, so it ends the epoch.
Status StageRunner::RunStep(Stage& stage, const EpochContext& context, Exchange* exchange, nccl::Routes& routes,
                            proto::StageInput input) {
  Link* const next = routes.next();
  std::span<float> send_buffer;
  if (next != nullptr) {
    ASSIGN_OR_RETURN(send_buffer, next->SendBuffer());
  }
  RecordStep();
  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(const std::span<const float> received, routes.Receive(input.nccl_floats));
  Clock::duration waited{0};
  const auto await_masks = [&] {
    const Clock::time_point asked = Clock::now();
    StatusOr<proto::StepMasks> masks = context.inbox->AwaitMasks(input.step.id);
    waited += Clock::now() - asked;
    return masks;
  };
  const auto on_draws = [&](std::span<const ScoredToken> draws) {
    if (!draws.empty()) {
      context.membership->Report(proto::LoopTokens{input.step.epoch, input.step.id, {draws.begin(), draws.end()}});
      RecordStep();
    }
    return context.inbox->MayLoop(input.step.id);
  };
  // After a failure, the steps that were already in flight would save pages that were never computed. Turn their saves
  // into lookups.
  for (proto::CacheOrder& order : input.step.orders) {
    if (step_failed_ && order.saves()) order.action = proto::CacheOrder::Action::kFind;
  }
  Stage::Output output;
  if (input.status.ok() && !input.step.empty()) {
    StatusOr<Stage::Output> computed = stage.Run(input.step, input.activations,
                                                 {.exchange = exchange,
                                                  .masks = await_masks,
                                                  .device_exchange = routes.exchange(),
                                                  .device_input = received,
                                                  .device_output = send_buffer,
                                                  .drawn = on_draws});
    RETURN_IF_ERROR(computed.ok() ? routes.Confirm() : routes.status());
    if (computed.ok()) {
      output = *std::move(computed);
    } else if (exchange != nullptr) {
      if (absl::IsUnavailable(computed.status())) return computed.status();
      return {StatusCode::kInternal, computed.status().message()};
    } else {
      input.status = Error(StatusCode::kInternal, "worker {}: {}", order_.name, Message(computed.status()));
    }
  }
  step_failed_ = step_failed_ || !input.status.ok();
  if (order_.spec.share.member != 0) return OkStatus();

  input.busy.push_back(Clock::now() - start - waited);
  input.missed.insert(input.missed.end(), output.missed.begin(), output.missed.end());
  if (next != nullptr) {
    if (!input.step.PassOn()) output = {};
    input.activations = std::move(output.activations);
    input.nccl_floats = output.device_output_floats;
    const int64_t bytes = next->Send(std::move(input));
    const MutexLock lock(mutex_);
    progress_.pipeline_bytes += bytes;
    return OkStatus();
  }
  context.membership->Report(proto::StepReport{
      {input.step.epoch, input.step.id, std::move(output.segments), std::move(input.missed), input.status},
      std::move(input.busy)});
  return OkStatus();
}

void StageRunner::RecordStep() {
  const MutexLock lock(mutex_);
  progress_.working = true;
  ++progress_.steps;
}

void StageRunner::RecordIdle(const Stage& stage) {
  const MutexLock lock(mutex_);
  progress_.working = false;
  progress_.expert_cache = stage.expert_cache_use();
  progress_.disk = stage.disk_use();
  progress_.device = stage.device_use();
}

}  // namespace caravan::worker
