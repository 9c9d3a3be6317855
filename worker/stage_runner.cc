#include "worker/stage_runner.h"

#include <chrono>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/machine.h"
#include "base/numa.h"
#include "model/checkpoint.h"
#include "worker/group/group_port.h"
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

// The threads that the stage starts inherit both.
Status Settle(const LoadOrder& order) {
  if (!order.cpus.empty()) RETURN_IF_ERROR(PinThread(order.cpus));
  if (!order.spec.numa_node) return OkStatus();
  if (const Status refusal = PreferNumaNode(*order.spec.numa_node); !refusal.ok()) {
    Log(LogLevel::kWarning, "{}", Message(refusal));
  }
  return OkStatus();
}

}  // namespace

StageRunner::StageRunner(LoadOrder order, GroupPort& port, Reporter report)
    : order_(std::move(order)), port_(port), report_(std::move(report)), thread_([this](const std::stop_token& stop) {
        const Status status = LoadAndServe(stop);
        if (status.ok() || stop.stop_requested()) return;
        {
          const std::lock_guard lock(mutex_);
          failure_ = status;
        }
        report_(LoadReport{status});
      }) {}

void StageRunner::Begin(Shift shift) {
  const std::lock_guard lock(mutex_);
  next_shift_ = std::move(shift);
  begun_.notify_one();
}

Heartbeat StageRunner::Progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

Status StageRunner::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

Status StageRunner::LoadAndServe(const std::stop_token& stop) {
  RETURN_IF_ERROR(Settle(order_));
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(order_.model, std::exchange(order_.headers, {})));
  if (checkpoint.fingerprint() != order_.fingerprint) {
    return Error(StatusCode::kFailedPrecondition,
                 "{} differs from the coordinator's checkpoint; give every node a copy of the same files",
                 order_.model);
  }
  const auto note_progress = [&](int64_t done, int64_t /*total*/) {
    const std::lock_guard lock(mutex_);
    progress_.loaded_bytes = done;
    return !stop.stop_requested();
  };
  ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::Load(checkpoint, order_.spec, note_progress));
  Log(LogLevel::kDebug, "loaded layers {}-{}", order_.spec.layers.begin, order_.spec.layers.end - 1);
  report_(LoadReport{});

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
    const Status status = Serve(*stage, shift, exchange);
    if (!shift.inbox->closed().stop_requested()) report_(LinkReport{shift.inbox->epoch(), status});
    shift.inbox->Close();
  }
}

// Returns when the epoch is over, or with the reason why it cannot go on.
Status StageRunner::Serve(Stage& stage, const Shift& shift, std::unique_ptr<Exchange>& exchange) {
  const std::stop_token closed = shift.inbox->closed();
  if (shift.group) {
    StatusOr<std::unique_ptr<Exchange>> met = port_.Attend(*shift.group, closed);
    if (!met.ok()) return {StatusCode::kUnavailable, met.status().message()};
    exchange = *std::move(met);
  }
  const std::stop_callback abort(closed, [&] {
    if (exchange) exchange->Abort();
  });
  report_(LinkReport{shift.inbox->epoch()});

  while (!closed.stop_requested()) {
    NoteIdle(stage);
    std::optional<Inbox::Task> task = shift.inbox->Next(kHeartbeatPeriod);
    if (!task) continue;
    if (auto* transit = std::get_if<Transit>(&*task)) {
      RETURN_IF_ERROR(RunStep(stage, shift, exchange.get(), std::move(*transit)));
    } else {
      report_(ReportTallies(stage, std::get<TallyRequest>(*task)));
    }
  }
  return OkStatus();
}

// A lone worker's failure travels on with its step. A member's leaves the group out of step, so it ends the epoch.
Status StageRunner::RunStep(Stage& stage, const Shift& shift, Exchange* exchange, Transit transit) {
  {
    const std::lock_guard lock(mutex_);
    progress_.working = true;
    ++progress_.steps;
  }
  const Clock::time_point start = Clock::now();
  Clock::duration waited{0};
  const auto await_masks = [&] {
    const Clock::time_point asked = Clock::now();
    StatusOr<StepMasks> masks = shift.inbox->AwaitMasks(transit.step.id);
    waited += Clock::now() - asked;
    return masks;
  };
  // The steps that were already on their way when one failed would save pages that were never computed.
  for (CacheOrder& order : transit.step.orders) {
    if (spoiled_ == transit.step.epoch && order.action == CacheOrder::Action::kSave)
      order.action = CacheOrder::Action::kFind;
  }
  Stage::Output output;
  if (transit.status.ok()) {
    StatusOr<Stage::Output> computed = stage.Run(transit.step, transit.activations, {exchange, await_masks});
    if (computed.ok()) {
      output = *std::move(computed);
    } else if (exchange != nullptr) {
      if (absl::IsUnavailable(computed.status())) return computed.status();
      return {StatusCode::kInternal, computed.status().message()};
    } else {
      transit.status = Error(StatusCode::kInternal, "worker {}: {}", order_.name, Message(computed.status()));
    }
  }
  if (!transit.status.ok()) spoiled_ = transit.step.epoch;
  if (order_.spec.share.member != 0) return OkStatus();

  transit.busy.push_back(Clock::now() - start - waited);
  transit.missed.insert(transit.missed.end(), output.missed.begin(), output.missed.end());
  if (shift.next != nullptr) {
    transit.activations = std::move(output.activations);
    const int64_t bytes = shift.next->Send(std::move(transit));
    const std::lock_guard lock(mutex_);
    progress_.pipeline_bytes += bytes;
    return OkStatus();
  }
  report_(StepReport{
      {transit.step.epoch, transit.step.id, std::move(output.segments), std::move(transit.missed), transit.status},
      std::move(transit.busy)});
  return OkStatus();
}

void StageRunner::NoteIdle(const Stage& stage) {
  const std::lock_guard lock(mutex_);
  progress_.working = false;
  progress_.expert_cache = stage.expert_cache_use();
  progress_.disk = stage.disk_use();
}

}  // namespace caravan
