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

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

TallyReport ReportTallies(const Stage& stage, const TallyRequest& request) {
  constexpr size_t kEnoughBytes = size_t{4} << 20;
  TallyReport report{request.epoch};
  size_t bytes = 0;
  for (int index = request.first; bytes < kEnoughBytes; ++index) {
    std::string piece = stage.TallyPiece(index);
    if (piece.empty()) break;
    bytes += piece.size();
    report.pieces.push_back(std::move(piece));
  }
  return report;
}

Status PinProcess(const std::vector<int>& cpus) {
  RETURN_IF_ERROR(PinThread(cpus));
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) != 0) return OkStatus();  // the stage's threads still inherit them
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    sched_setaffinity(std::stoi(task.path().filename()), sizeof(mask), &mask);
  }
  return OkStatus();
}

// The threads that the stage starts inherit both.
Status Settle(const LoadOrder& order) {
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

void StageRunner::WhenLoaded(std::function<void(const Status&)> tell) {
  const std::lock_guard lock(mutex_);
  if (outcome_) return tell(*outcome_);
  tell_ = std::move(tell);
}

void StageRunner::EndLoad(const Status& outcome) {
  const std::lock_guard lock(mutex_);
  outcome_ = outcome;
  progress_.working = false;
  faults_at_load_ = MajorFaults();
  if (tell_) std::exchange(tell_, nullptr)(outcome);
}

void StageRunner::Begin(Shift shift) {
  const std::lock_guard lock(mutex_);
  next_shift_ = std::move(shift);
  begun_.notify_one();
}

Heartbeat StageRunner::Progress() const {
  const std::lock_guard lock(mutex_);
  Heartbeat progress = progress_;
  if (outcome_) progress.major_faults = MajorFaults() - faults_at_load_;
  return progress;
}

std::optional<Status> StageRunner::outcome() const {
  const std::lock_guard lock(mutex_);
  return outcome_;
}

Status StageRunner::LoadAndServe(const std::stop_token& stop) {
  if (stop.stop_requested()) return OkStatus();
  if (order_.spec.nccl) RETURN_IF_ERROR(nccl::Require());
  RETURN_IF_ERROR(Settle(order_));
  // A download may rightly stand still, and one that is stuck fails by itself, so it does not count as work.
  const auto note_download = [&](int64_t done, int64_t total) {
    const std::lock_guard lock(mutex_);
    progress_.working = false;
    progress_.downloaded_bytes = done;
    progress_.download_bytes = total;
    return !stop.stop_requested();
  };
  const auto note_load = [&](int64_t done, int64_t /*total*/) {
    const std::lock_guard lock(mutex_);
    progress_.working = true;
    progress_.downloaded_bytes = progress_.download_bytes;
    progress_.loaded_bytes = done;
    return !stop.stop_requested();
  };
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenShare(order_.model, order_.fingerprint, order_.spec,
                                                          std::exchange(order_.headers, {}), note_download));
  if (!note_load(0, 0)) return OkStatus();
  ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Load(checkpoint, order_.spec, note_load));
  Log(LogLevel::kDebug, "loaded layers {}-{}", order_.spec.layers.begin, order_.spec.layers.end - 1);
  EndLoad(OkStatus());

  while (true) {
    NoteIdle(*stage);
    std::unique_lock lock(mutex_);
    begun_.wait(lock, stop, [&] { return next_shift_.has_value(); });
    if (stop.stop_requested()) return OkStatus();
    const Shift shift = *std::exchange(next_shift_, std::nullopt);
    lock.unlock();

    const std::stop_callback close(stop, [&] { shift.inbox->Close(); });
    // Dropping it fails the other members' steps, so it stays until the coordinator has been told the real cause.
    std::unique_ptr<Exchange> exchange;
    std::unique_ptr<nccl::Routes> routes;
    const Status status = Serve(*stage, shift, nccl::SizesOf(checkpoint.model(), order_.spec), exchange, routes);
    if (!shift.inbox->closed().stop_requested()) shift.membership->Report(LinkReport{shift.inbox->epoch(), status});
    shift.inbox->Close();
  }
}

// Returns when the epoch is over, or with the reason why it cannot go on.
Status StageRunner::Serve(Stage& stage, const Shift& shift, const nccl::Sizes& sizes,
                          std::unique_ptr<Exchange>& exchange, std::unique_ptr<nccl::Routes>& routes) {
  const std::stop_token closed = shift.inbox->closed();
  spoiled_ = false;
  if (shift.group) {
    StatusOr<std::unique_ptr<Exchange>> met = shift.membership->port->Attend(*shift.group, closed);
    if (!met.ok()) return {StatusCode::kUnavailable, met.status().message()};
    exchange = *std::move(met);
  }
  const std::stop_callback abort(closed, [&] {
    if (exchange) exchange->Abort();
  });
  ASSIGN_OR_RETURN(routes, nccl::Routes::Open(stage.device(),
                                              {.routes = shift.nccl,
                                               .epoch = shift.inbox->epoch(),
                                               .share = order_.spec.share,
                                               .sizes = sizes,
                                               .offers = shift.offers.get(),
                                               .group = exchange.get(),
                                               .next = shift.next.get(),
                                               .next_members = shift.next ? shift.next->members() : 0,
                                               .offer = [&](NcclOffer offer) { shift.next->Offer(std::move(offer)); }},
                                              closed));
  shift.membership->Report(LinkReport{shift.inbox->epoch()});

  while (!closed.stop_requested()) {
    RETURN_IF_ERROR(routes->status());
    NoteIdle(stage);
    std::optional<Inbox::Task> task = shift.inbox->Next(kHeartbeatPeriod);
    if (!task) continue;
    if (auto* transit = std::get_if<Transit>(&*task)) {
      RETURN_IF_ERROR(RunStep(stage, shift, exchange.get(), *routes, std::move(*transit)));
      const std::lock_guard lock(mutex_);
      progress_.group_bytes += routes->TakeExchangedBytes();
    } else {
      shift.membership->Report(ReportTallies(stage, std::get<TallyRequest>(*task)));
    }
  }
  return OkStatus();
}

// A lone worker's failure travels on with its step. A member's leaves the group out of step, so it ends the epoch.
Status StageRunner::RunStep(Stage& stage, const Shift& shift, Exchange* exchange, nccl::Routes& routes,
                            Transit transit) {
  Link* const next = routes.next();
  std::span<float> outlet;
  if (next != nullptr) {
    ASSIGN_OR_RETURN(outlet, next->Outlet());
  }
  NoteStep();
  const Clock::time_point start = Clock::now();
  ASSIGN_OR_RETURN(const std::span<const float> inlet, routes.Receive(transit.nccl_floats));
  Clock::duration waited{0};
  const auto await_masks = [&] {
    const Clock::time_point asked = Clock::now();
    StatusOr<StepMasks> masks = shift.inbox->AwaitMasks(transit.step.id);
    waited += Clock::now() - asked;
    return masks;
  };
  const auto take_draws = [&](std::span<const ScoredToken> draws) {
    if (!draws.empty()) {
      shift.membership->Report(LoopTokens{transit.step.epoch, transit.step.id, {draws.begin(), draws.end()}});
      NoteStep();
    }
    return shift.inbox->MayLoop(transit.step.id);
  };
  // The steps that were already on their way when one failed would save pages that were never computed.
  for (CacheOrder& order : transit.step.orders) {
    if (spoiled_ && order.saves()) order.action = CacheOrder::Action::kFind;
  }
  Stage::Output output;
  if (transit.status.ok() && !transit.step.empty()) {
    StatusOr<Stage::Output> computed = stage.Run(transit.step, transit.activations,
                                                 {.exchange = exchange,
                                                  .masks = await_masks,
                                                  .device_exchange = routes.exchange(),
                                                  .inlet = inlet,
                                                  .outlet = outlet,
                                                  .drawn = take_draws});
    RETURN_IF_ERROR(computed.ok() ? routes.Confirm() : routes.status());
    if (computed.ok()) {
      output = *std::move(computed);
    } else if (exchange != nullptr) {
      if (absl::IsUnavailable(computed.status())) return computed.status();
      return {StatusCode::kInternal, computed.status().message()};
    } else {
      transit.status = Error(StatusCode::kInternal, "worker {}: {}", order_.name, Message(computed.status()));
    }
  }
  spoiled_ = spoiled_ || !transit.status.ok();
  if (order_.spec.share.member != 0) return OkStatus();

  transit.busy.push_back(Clock::now() - start - waited);
  transit.missed.insert(transit.missed.end(), output.missed.begin(), output.missed.end());
  if (next != nullptr) {
    if (!transit.step.PassOn()) output = {};
    transit.activations = std::move(output.activations);
    transit.nccl_floats = output.outlet_floats;
    const int64_t bytes = next->Send(std::move(transit));
    const std::lock_guard lock(mutex_);
    progress_.pipeline_bytes += bytes;
    return OkStatus();
  }
  shift.membership->Report(StepReport{
      {transit.step.epoch, transit.step.id, std::move(output.segments), std::move(transit.missed), transit.status},
      std::move(transit.busy)});
  return OkStatus();
}

void StageRunner::NoteStep() {
  const std::lock_guard lock(mutex_);
  progress_.working = true;
  ++progress_.steps;
}

void StageRunner::NoteIdle(const Stage& stage) {
  const std::lock_guard lock(mutex_);
  progress_.working = false;
  progress_.expert_cache = stage.expert_cache_use();
  progress_.disk = stage.disk_use();
  progress_.device = stage.device_use();
}

}  // namespace caravan
