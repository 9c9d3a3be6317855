#include "coordinator/members/workers/worker_registry.h"

#include <algorithm>
#include <utility>

#include "coordinator/members/workers/hello.h"

namespace caravan::coordinator {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::minutes kForgetAfter{10};
constexpr size_t kMaxReplaced = 1024;

}  // namespace

WorkerRecord& WorkerRegistry::FindOrAdd(const WorkerId& id) {
  if (WorkerRecord* worker = Find(id)) return *worker;
  StatusOr<config::NodeConfig> node = FindNode(nodes_, id.node);
  CARAVAN_CHECK(node.ok());
  const bool pooled = std::ranges::count(nodes_, id.node, &config::NodeConfig::name) == 0;
  return workers_.try_emplace(id, id, *std::move(node), pooled).first->second;
}

WorkerRecord* WorkerRegistry::Find(const WorkerId& id) {
  const auto found = workers_.find(id);
  return found == workers_.end() ? nullptr : &found->second;
}

WorkerRecord* WorkerRegistry::Find(proto::ConnectionId connection) {
  for (WorkerRecord& worker : workers()) {
    if (worker.IsConnected() && worker.session().connection() == connection) return &worker;
  }
  return nullptr;
}

std::vector<WorkerRecord*> WorkerRegistry::WorkersOf(const std::string& node) {
  std::vector<WorkerRecord*> found;
  for (WorkerRecord& worker : workers()) {
    if (worker.id().node == node) found.push_back(&worker);
  }
  return found;
}

StatusOr<WorkerRecord*> WorkerRegistry::Match(const proto::Hello& hello, milliseconds waited,
                                              const Timeouts& timeouts) {
  // A process that reconnects keeps its id, unless another has taken that over.
  std::vector<WorkerRecord*> candidates = WorkersOf(hello.node);
  for (WorkerRecord* worker : candidates) {
    if (hello.instance != 0 && worker->instance() == hello.instance) return worker;
  }
  if (std::ranges::count(replaced_, hello.instance) > 0) {
    return Invalid("another worker of node {} has taken this one's place while it was out of reach", hello.node);
  }
  ASSIGN_OR_RETURN(const config::NodeConfig node, FindNode(nodes_, hello.node));
  const bool grows = elastic_ && node.launch == config::Launch::kExternal;
  const int count = grows ? kMaxWorkersPerNode : static_cast<int>(candidates.size());
  const auto worker_at = [&](int index) {
    return grows && index >= 0 && index < count ? &FindOrAdd({hello.node, index}) : Find(WorkerId{hello.node, index});
  };

  // A new process gets the index that it asks for, or the one whose layers it has, or a free one that a plan needs.
  if (hello.index) {
    candidates = {worker_at(*hello.index)};
    if (candidates.front() == nullptr) {
      return Invalid("node {} has no worker {}; give --index from 0 to {}", hello.node, *hello.index, count - 1);
    }
  } else if (hello.loaded_stage) {
    if (WorkerRecord* own = worker_at(hello.loaded_stage->index); own != nullptr && !own->IsConnected()) return own;
  }
  std::ranges::stable_partition(candidates, &WorkerRecord::assigned);
  const auto vacant = std::ranges::find_if_not(candidates, &WorkerRecord::IsConnected);
  if (vacant != candidates.end()) return *vacant;

  // Every id is in use, but perhaps by a process that has died.
  bool undecided = false;
  for (WorkerRecord* worker : candidates) {
    const milliseconds silence = worker->session().since_heartbeat();
    if (silence > timeouts.takeover) return worker;
    // A heartbeat that came just after the Hello proves nothing, since it may have been sent before the death.
    undecided = undecided || silence + proto::kHeartbeatPeriod >= waited;
  }
  if (undecided) return nullptr;
  for (int index = 0; grows && !hello.index && index < count; ++index) {
    if (Find(WorkerId{hello.node, index}) == nullptr) return worker_at(index);
  }
  if (candidates.empty()) return Invalid("node {} has no workers; give it some with `caravan scale`", hello.node);
  return Invalid("{} has already joined, as process {}; stop that one first, or {}", candidates.back()->Title(),
                 candidates.back()->session().hello().pid,
                 grows ? "give another --index" : "raise the node's `workers`");
}

void WorkerRegistry::Connect(WorkerRecord& worker, proto::ConnectionId connection, proto::Hello hello) {
  if (worker.instance() != hello.instance) {
    if (worker.instance() != 0) replaced_.push_back(worker.instance());
    if (replaced_.size() > kMaxReplaced) replaced_.pop_front();
    if (worker.IsExternal()) worker.set_desired(true);
  }
  if (worker.IsExternal()) {
    // A report that is made beside running workers shows their GPUs as full, so it does not replace an earlier one.
    std::string& machine = machines_[worker.id().node];
    const bool is_alone = std::ranges::none_of(WorkersOf(worker.id().node), &WorkerRecord::IsConnected);
    if (machine.empty() || (is_alone && !hello.machine.empty())) machine = hello.machine;
  }
  worker.Connect(connection, std::move(hello));
}

void WorkerRegistry::SetAssigned(const WorkerSet& assigned) {
  for (WorkerRecord& worker : workers()) worker.set_assigned(assigned.contains(worker.id()));
}

void WorkerRegistry::Elapse(milliseconds time) {
  for (WorkerRecord& worker : workers()) worker.Elapse(time);
  const size_t forgotten = std::erase_if(workers_, [](const auto& entry) {
    const WorkerRecord& worker = entry.second;
    return worker.IsExternal() && !worker.IsConnected() && !worker.assigned() &&
           worker.health().downtime() > kForgetAfter;
  });
  if (forgotten > 0) std::erase_if(machines_, [&](const auto& entry) { return WorkersOf(entry.first).empty(); });
}

}  // namespace caravan::coordinator
