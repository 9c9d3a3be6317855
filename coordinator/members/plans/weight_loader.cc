#include "coordinator/members/plans/weight_loader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/size.h"

namespace caravan::coordinator {
namespace {

void WarnIfOversubscribed(const WorkerRecord& worker, const plan::PlannedWorker& planned) {
  const proto::Hello& hello = worker.session().hello();
  if (hello.memory_bytes < planned.planned_bytes) {
    Log(LogLevel::kWarning, "{} is planned to hold {}, but its machine has {}; lower the node's `memory`",
        worker.Title(), FormatBytes(planned.planned_bytes), FormatBytes(hello.memory_bytes));
  }
  if (hello.cores < planned.spec.threads) {
    Log(LogLevel::kWarning, "{} runs {} threads on {} CPUs; lower the node's `threads`", worker.Title(),
        planned.spec.threads, hello.cores);
  }
}

// Each member of a pool has a `host` of its own, so only their addresses show whether two share a machine.
bool ShareMachine(const WorkerRecord& a, const WorkerRecord& b) {
  return a.node().host == b.node().host ||
         (a.IsConnected() && b.IsConnected() && a.session().hello().address.host == b.session().hello().address.host);
}

// The workers of `assignment` that are on the same machine as `worker`.
std::vector<const WorkerRecord*> Colocated(const WorkerRegistry& registry, const Assignment& assignment,
                                           const WorkerRecord& worker) {
  std::vector<const WorkerRecord*> colocated;
  for (const WorkerId& id : assignment.ids) {
    if (ShareMachine(registry.at(id), worker)) colocated.push_back(&registry.at(id));
  }
  return colocated;
}

// Whether a worker that is not in `current` has the memory to load its part of `next` while `current` serves.
bool MayLoadEarly(const WorkerRegistry& registry, const WorkerRecord& worker, const Assignment& current,
                  const Assignment& next) {
  if (!next.Has(worker.id()) || current.Has(worker.id())) return false;
  const std::vector<const WorkerRecord*> colocated = Colocated(registry, current, worker);
  if (colocated.empty()) return true;

  // A node that states no `memory` has taken all that its machine had to spare, and a GPU worker all of its GPU.
  const auto takes_all = [](const WorkerRecord* other) { return !other->node().memory_bytes; };
  if (takes_all(&worker) || std::ranges::any_of(colocated, takes_all)) return false;
  int64_t bytes = 0;
  for (const Assignment* assignment : {&current, &next}) {
    for (const WorkerId& id : assignment->ids) {
      if (id.node != worker.id().node || (assignment == &next && current.Has(id))) continue;
      const plan::PlannedWorker& planned = assignment->PartOf(id);
      if (planned.gpu_bytes > 0) return false;
      bytes += planned.planned_bytes;
    }
  }
  return bytes <= worker.node().memory_bytes;
}

// The assignment whose part the worker should have in memory now, or null.
const Assignment* TargetOf(const WorkerRegistry& registry, const WorkerRecord& worker, const Assignment& current,
                           const Assignment* next) {
  if (current.Has(worker.id())) return &current;
  return next != nullptr && MayLoadEarly(registry, worker, current, *next) ? next : nullptr;
}

}  // namespace

bool IsPrepared(const WorkerRegistry& registry, const Assignment& current, const Assignment& next) {
  return std::ranges::all_of(next.ids, [&](const WorkerId& id) {
    const WorkerSession& session = registry.at(id).session();
    const uint64_t digest = next.DigestFor(id);
    if (MayLoadEarly(registry, registry.at(id), current, next)) {
      return session.digest() == digest && session.state() == WorkerState::kLoaded;
    }
    return session.digest() == digest || (session.fetch_digest() == digest && !session.IsFetching());
  });
}

void WeightLoader::Reconcile(const Assignment& current, const Assignment* next) {
  std::vector<const WorkerRecord*> releasing;
  for (WorkerRecord& worker : registry_.workers()) {
    const uint64_t digest = worker.session().digest();
    const Assignment* target = TargetOf(registry_, worker, current, next);
    // A standby worker keeps its layers while a plan may return to it, unless a serving one shares its machine.
    const bool may_keep = target != nullptr ? digest == target->DigestFor(worker.id())
                                            : worker.IsNeeded() && Colocated(registry_, current, worker).empty();
    if (digest != 0 && !may_keep) Unload(worker);
    if (worker.state() == WorkerState::kReleasing) releasing.push_back(&worker);
  }
  for (WorkerRecord& worker : registry_.workers()) {
    if (!worker.IsConnected()) continue;
    const WorkerSession& session = worker.session();
    const Assignment* target = TargetOf(registry_, worker, current, next);
    const auto is_colocated = [&](const WorkerRecord* other) { return ShareMachine(*other, worker); };
    const bool has_room = session.digest() != 0 || std::ranges::none_of(releasing, is_colocated);
    if (target != nullptr && worker.state() == WorkerState::kIdle && has_room) Load(worker, *target);

    const uint64_t upcoming = next == nullptr || target == next ? 0 : next->DigestFor(worker.id());
    if (upcoming != 0) {
      if (upcoming != session.digest() && upcoming != session.fetch_digest()) Fetch(worker, *next);
    } else if (session.IsFetching()) {
      // A download that no plan needs any more is cancelled by the next Release or FetchOrder.
      if (target == nullptr) {
        Unload(worker);
      } else if (session.fetch_digest() != target->DigestFor(worker.id())) {
        Fetch(worker, *target);
      }
    }
  }
}

std::optional<LoadFailure> WeightLoader::OnFetchReport(WorkerRecord& worker, const proto::FetchReport& report) {
  WorkerSession& session = worker.session();
  if (!session.AwaitsFetchReport(report.ticket)) return std::nullopt;
  const uint64_t digest = session.fetch_digest();
  session.EndFetch(report);
  if (report.status.ok()) return std::nullopt;
  return LoadFailure{digest, Error(StatusCode::kUnavailable, "{}: {}", worker.Title(), Message(report.status))};
}

std::optional<LoadFailure> WeightLoader::OnLoadReport(WorkerRecord& worker, const proto::LoadReport& report) {
  WorkerSession& session = worker.session();
  if (!session.AwaitsLoadReport(report.ticket)) return std::nullopt;
  std::optional<LoadFailure> failure;
  if (worker.state() != WorkerState::kReleasing && !report.status.ok()) {
    failure = {session.digest(), worker.Failure(Message(report.status))};
  }
  session.EndLoadOrRelease(report);
  if (worker.state() == WorkerState::kLoaded) worker.health().NoteLoaded();
  return failure;
}

proto::LoadOrder WeightLoader::OrderFor(const Assignment& assignment, const WorkerId& id) {
  proto::LoadOrder order = deployment_.OrderFor(assignment.inventory.config, assignment.PartOf(id));
  order.headers = deployment_.headers;
  order.ticket = ++tickets_;
  return order;
}

void WeightLoader::Unload(WorkerRecord& worker) {
  const proto::Release order{++tickets_};
  worker.session().BeginRelease(order.ticket);
  transport_.Send(worker.session().connection(), order);
}

void WeightLoader::Load(WorkerRecord& worker, const Assignment& assignment) {
  WarnIfOversubscribed(worker, assignment.PartOf(worker.id()));
  proto::LoadOrder order = OrderFor(assignment, worker.id());
  worker.session().BeginLoad(order);
  transport_.Send(worker.session().connection(), std::move(order));
}

void WeightLoader::Fetch(WorkerRecord& worker, const Assignment& assignment) {
  proto::LoadOrder order = OrderFor(assignment, worker.id());
  worker.session().BeginFetch(order);
  transport_.Send(worker.session().connection(), proto::FetchOrder{std::move(order)});
}

}  // namespace caravan::coordinator
