#include "coordinator/members/plans/rescaler.h"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/log.h"

namespace caravan::coordinator {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::seconds kDrainTimeout{60};

// A rescale stops waiting for a new worker that has failed this often.
constexpr int kMaxFailedStarts = 3;

// Such as "adding left-1 and removing right-0, right-1".
std::string Difference(const Assignment& from, const Assignment& to) {
  std::vector<std::string> parts;
  const auto add = [&](std::string_view verb, const Assignment& with, const Assignment& without) {
    std::vector<std::string> names;
    for (const WorkerId& id : with.ids) {
      if (!without.Has(id)) names.push_back(plan::WorkerName(id.node, id.index));
    }
    if (!names.empty()) parts.push_back(fmt::format("{} {}", verb, fmt::join(names, ", ")));
  };
  add("adding", to, from);
  add("removing", from, to);
  return fmt::format("{}", fmt::join(parts, " and "));
}

}  // namespace

Rescaler::Rescaler(const Timeouts& timeouts, SupervisorClient& client, WorkerRegistry& registry,
                   const Lifecycle& lifecycle, ActivePipeline& pipeline, RescalePolicy& policy)
    : timeouts_(timeouts),
      client_(client),
      registry_(registry),
      lifecycle_(lifecycle),
      pipeline_(pipeline),
      policy_(policy) {}

void Rescaler::Advance(milliseconds time) {
  if (rescale_) Continue(time);
  if (idle()) BeginNext();
}

void Rescaler::BeginNext() {
  const Assignment& current = pipeline_.assignment();
  while (!queue_.empty()) {
    ScaleRequest request = std::move(queue_.front());
    queue_.pop_front();
    StatusOr<Assignment> next = policy_.PlanFor(request, current);
    if (next.ok()) return next->ids == current.ids ? Apply(request) : Begin(*std::move(next), std::move(request));
    client_.FinishScale(request.ticket, next.status());
  }
  if (std::optional<Assignment> next = policy_.Propose(current)) Begin(*std::move(next), std::nullopt);
}

void Rescaler::Begin(Assignment to, std::optional<ScaleRequest> request) {
  const Assignment& from = pipeline_.assignment();
  WorkerSet assigned = from.Workers();
  assigned.insert(to.ids.begin(), to.ids.end());
  registry_.SetAssigned(assigned);
  std::string description = Difference(from, to);
  Log(LogLevel::kInfo, "changing the plan: {}", description);
  rescale_ = Rescale{from, std::move(to), std::move(request), policy_.Candidates(from), std::move(description)};
}

void Rescaler::Continue(milliseconds time) {
  const auto is_loading = [](const WorkerRecord& worker) {
    return worker.session().IsDownloading() || worker.state() == WorkerState::kLoading;
  };
  const bool has_progress = preparing() && std::ranges::any_of(registry_.workers(), is_loading);
  rescale_->waited = has_progress ? milliseconds(0) : rescale_->waited + time;

  if (preparing() && !rescale_->request && policy_.Candidates(rescale_->from) != rescale_->candidates) {
    Log(LogLevel::kInfo, "no longer {}, since workers have joined or left", rescale_->description);
    End();
  } else if (const Status feasible = CheckFeasible(); !feasible.ok()) {
    RollBack(feasible);
  } else if (preparing() && IsPrepared(registry_, rescale_->from, rescale_->to)) {
    if (!lifecycle_.ready()) return Switch();
    rescale_->step = Step::kDraining;
    rescale_->waited = {};
    client_.DrainRequests();
  } else if (IsAt(Step::kDraining)) {
    if (!lifecycle_.ready() || client_.drained() || rescale_->waited > kDrainTimeout) Switch();
  }
}

// Fails if the new plan is not going to serve.
Status Rescaler::CheckFeasible() const {
  for (const WorkerId& id : rescale_->to.ids) {
    const WorkerRecord& worker = registry_.at(id);
    if (worker.IsConnected()) continue;
    const WorkerHealth& health = worker.health();
    const bool is_launching = !rescale_->from.Has(id) && !worker.IsExternal();
    const bool is_overdue = is_launching ? health.failures() >= kMaxFailedStarts || health.downtime() > timeouts_.join
                                         : worker.IsMissing(timeouts_);
    if (is_overdue) return health.last_error().ok() ? worker.Failure("it has not joined") : health.last_error();
  }
  if (preparing() && rescale_->waited > timeouts_.stall) {
    return Error(StatusCode::kUnavailable, "the workers have not found their files in {:g} s",
                 InSeconds(timeouts_.stall));
  }
  return OkStatus();
}

void Rescaler::Switch() {
  pipeline_.SwitchTo(rescale_->to);
  rescale_->step = Step::kSwitching;
}

void Rescaler::Complete() {
  Log(LogLevel::kInfo, "the new plan serves, with {} worker(s) in {} stage(s)", rescale_->to.ids.size(),
      rescale_->to.plan.StageCount());
  if (rescale_->request) Apply(*rescale_->request);
  policy_.NoteSuccess();
  End();
}

void Rescaler::Apply(const ScaleRequest& request) {
  policy_.Commit(request, pipeline_.assignment());
  applied_ = request.ticket;
}

void Rescaler::ConfirmApplied() {
  if (applied_) client_.FinishScale(*std::exchange(applied_, std::nullopt), OkStatus());
}

void Rescaler::RollBack(const Status& reason) {
  Log(LogLevel::kWarning, "keeping the old plan instead of {}: {}", rescale_->description, Message(reason));
  if (switching()) pipeline_.SwitchTo(rescale_->from);
  policy_.NoteFailure(rescale_->to.Workers());
  if (rescale_->request) {
    client_.FinishScale(rescale_->request->ticket,
                        Error(StatusCode::kUnavailable, "{}; the old plan is kept", Message(reason)));
  }
  End();
}

void Rescaler::End() {
  if (IsAt(Step::kDraining) && lifecycle_.ready()) client_.Resume();
  rescale_.reset();
  registry_.SetAssigned(pipeline_.assignment().Workers());
}

bool Rescaler::OnFetchFailure(const WorkerId& id, const LoadFailure& failure) {
  if (!preparing() || failure.digest != rescale_->to.DigestFor(id)) return false;
  RollBack(failure.reason);
  return true;
}

// A rollback would not help with layers that the old plan gives the worker too.
void Rescaler::OnLoadFailure(const WorkerId& id, const LoadFailure& failure) {
  if (rescale_ && failure.digest == rescale_->to.DigestFor(id) && failure.digest != rescale_->from.DigestFor(id)) {
    RollBack(failure.reason);
  }
}

void Rescaler::FailAll(const Status& reason) {
  ConfirmApplied();
  if (rescale_ && rescale_->request) client_.FinishScale(rescale_->request->ticket, reason);
  rescale_.reset();
  for (const ScaleRequest& request : std::exchange(queue_, {})) client_.FinishScale(request.ticket, reason);
}

}  // namespace caravan::coordinator
