#include "coordinator/members/plans/rescale_policy.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"
#include "coordinator/members/workers/hello.h"

namespace caravan::coordinator {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::seconds kFirstBackoff{5};
constexpr int kMaxDoublings = 7;

// Each second that a rollback spends reloading adds this many to the back-off, so that the old plan mostly serves.
constexpr int kBackoffPerReloadTime = 5;

WorkerSet Within(WorkerSet workers, const Assignment& assignment) {
  std::erase_if(workers, [&](const WorkerId& id) { return !assignment.Has(id); });
  return workers;
}

}  // namespace

void RescalePolicy::NoteJoin() {
  since_join_ = {};
  std::erase_if(attempts_, [](const auto& entry) { return entry.second.has_no_plan; });
}

void RescalePolicy::NoteFailure(const WorkerSet& workers) {
  Attempts& attempts = attempts_[workers];
  attempts.backoff = kFirstBackoff * (1 << std::min(attempts.failures++, kMaxDoublings));
}

void RescalePolicy::Elapse(milliseconds time) {
  since_join_ += time;
  since_leave_ += time;
  bool reloads = false;
  bool all_connected = true;
  for (const WorkerRecord& worker : registry_.workers()) {
    if (!worker.assigned()) continue;
    reloads = reloads || worker.session().IsChangingLayers();
    all_connected = all_connected && worker.IsConnected();
  }
  for (auto& [workers, attempts] : attempts_) {
    if (attempts.backoff.count() <= 0) continue;
    attempts.backoff += reloads && all_connected ? kBackoffPerReloadTime * time : -time;
  }
}

WorkerSet RescalePolicy::Candidates(const Assignment& current) const {
  WorkerSet candidates;
  for (const WorkerRecord& worker : registry_.workers()) {
    const WorkerHealth& health = worker.health();
    if (!worker.desired() || worker.session().leaving() || health.IsQuarantined()) continue;
    // A worker that keeps failing to load does not count as back just because it has joined again.
    const bool cannot_start = health.start_failed() && health.downtime() > timeouts_.replan;
    if (current.Has(worker.id()) ? !worker.IsMissing(timeouts_) && !cannot_start : worker.IsConnected()) {
      candidates.insert(worker.id());
    }
  }
  return candidates;
}

// It tries all the candidates first, and then only those that are in the current plan.
std::optional<Assignment> RescalePolicy::Propose(const Assignment& current) {
  if (!LeavesAreQuiet()) return std::nullopt;
  const WorkerSet all = Candidates(current);
  const WorkerSet serving = current.Workers();
  for (const WorkerSet& workers : {JoinsAreQuiet() ? all : WorkerSet(), Within(all, current)}) {
    if (workers.empty() || workers == serving) continue;
    Attempts& attempts = attempts_[workers];
    if (attempts.has_no_plan || attempts.backoff.count() > 0) continue;
    StatusOr<Assignment> next = assigner_.Next(workers, current);
    if (next.ok()) return *std::move(next);
    attempts.has_no_plan = true;
    Log(LogLevel::kWarning, "keeping the plan, since there is none for the {} available worker(s): {}", workers.size(),
        Message(next.status()));
  }
  return std::nullopt;
}

StatusOr<Assignment> RescalePolicy::PlanFor(const ScaleRequest& request, const Assignment& current) {
  ASSIGN_OR_RETURN(const WorkerSet requested, RequestedWorkers(request, current));
  const auto with_requested = [&](WorkerSet workers) {
    std::erase_if(workers, [&](const WorkerId& id) { return id.node == request.node; });
    workers.insert(requested.begin(), requested.end());
    return workers;
  };
  if (with_requested(current.Workers()) == current.Workers()) return current;

  // Other nodes' standby workers are added only if the model does not fit without them.
  const WorkerSet all = with_requested(Candidates(current));
  const WorkerSet fewest = with_requested(Within(Candidates(current), current));
  StatusOr<Assignment> next = assigner_.Next(fewest, current);
  if (!next.ok() && all != fewest) next = assigner_.Next(all, current);
  if (!next.ok()) {
    return Invalid("cannot give node {} {} worker(s): {}", request.node, request.workers, Message(next.status()));
  }
  for (const WorkerId& id : requested) {
    if (current.Has(id)) continue;
    // A new worker becomes desired only in Commit, so that a rollback retires its process.
    if (registry_.Find(id) == nullptr) registry_.FindOrAdd(id).set_desired(false);
    registry_.at(id).health().Reset();
  }
  return next;
}

void RescalePolicy::Commit(const ScaleRequest& request, const Assignment& serving) {
  for (WorkerRecord& worker : registry_.workers()) {
    if (worker.id().node == request.node) worker.set_desired(serving.Has(worker.id()));
  }
}

// Prefers the node's workers that serve now, then those that stand by, and then new ones with the lowest free indices.
StatusOr<WorkerSet> RescalePolicy::RequestedWorkers(const ScaleRequest& request, const Assignment& current) const {
  if (request.workers < 0 || request.workers > kMaxWorkersPerNode) {
    return Invalid("a node has from 0 to {} workers, not {}", kMaxWorkersPerNode, request.workers);
  }
  const auto named = std::ranges::find(config_.nodes, request.node, &config::NodeConfig::name);
  if (named != config_.nodes.end() && named->IsPool()) {
    return Invalid("{} is a pool; start or stop its workers, or name one of its members", request.node);
  }
  ASSIGN_OR_RETURN(const config::NodeConfig node, FindNode(config_.nodes, request.node));

  std::vector<WorkerId> ids;
  bool known = named != config_.nodes.end();
  for (const WorkerRecord& worker : registry_.workers()) {
    if (worker.id().node != request.node) continue;
    known = true;
    const bool serves = current.Has(worker.id()) && !worker.IsMissing(timeouts_);
    if ((serves || worker.IsConnected()) && !worker.session().leaving()) ids.push_back(worker.id());
  }
  if (!known) return Invalid("no worker of a node {} has joined; `caravan status` lists the nodes", request.node);
  std::ranges::stable_partition(ids, [&](const WorkerId& id) { return current.Has(id); });
  if (node.launch == config::Launch::kExternal && std::ssize(ids) < request.workers) {
    return Invalid(
        "node {} is external and has {} worker(s) running; start more with `caravan worker`, and they are "
        "taken in as they join",
        request.node, ids.size());
  }
  WorkerSet requested(ids.begin(), ids.begin() + std::min<ptrdiff_t>(request.workers, std::ssize(ids)));
  for (int index = 0; std::ssize(requested) < request.workers; ++index) requested.insert({request.node, index});
  return requested;
}

}  // namespace caravan::coordinator
