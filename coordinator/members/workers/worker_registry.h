// The records of all of a cluster's workers, and the rule for which worker id a joining process gets. It does no I/O.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/members/workers/worker_record.h"

namespace caravan::coordinator {

// Applies both to workers that join and to `caravan scale`.
inline constexpr int kMaxWorkersPerNode = 1024;

class WorkerRegistry {
 public:
  // If it is `elastic`, an external node gets a new id for each further process that joins.
  WorkerRegistry(std::vector<config::NodeConfig> nodes, bool elastic) : nodes_(std::move(nodes)), elastic_(elastic) {}

  // The records are in order of node and index. A reference to one is valid until Elapse forgets the worker.
  auto workers() { return std::views::values(workers_); }
  auto workers() const { return std::views::values(workers_); }

  const WorkerRecord& at(const WorkerId& id) const { return workers_.at(id); }
  WorkerRecord& at(const WorkerId& id) { return workers_.at(id); }

  // The cluster must have the id's node.
  WorkerRecord& FindOrAdd(const WorkerId& id);

  // These return null if there is no such worker.
  WorkerRecord* Find(const WorkerId& id);
  WorkerRecord* Find(proto::ConnectionId connection);

  // Returns the worker that a process of a known node is to become, or why it may not join. It sent its Hello `waited`
  // ago. If that worker is still connected, its session is stale. Returns null while it is too early to tell whether a
  // session is stale.
  StatusOr<WorkerRecord*> Match(const proto::Hello& hello, std::chrono::milliseconds waited, const Timeouts& timeouts);

  // `worker` must not be connected. If another process had its id before, Match rejects that one from now on.
  void Connect(WorkerRecord& worker, proto::ConnectionId connection, proto::Hello hello);

  // Marks these workers as assigned, and all others as not.
  void SetAssigned(const WorkerSet& assigned);

  // Also forgets the unassigned external workers that have long been away.
  void Elapse(std::chrono::milliseconds time);

  // Hello::machine, by the node's name, for each external node of which a worker has joined.
  const std::map<std::string, std::string>& machines() const { return machines_; }

 private:
  std::vector<WorkerRecord*> WorkersOf(const std::string& node);

  const std::vector<config::NodeConfig> nodes_;
  const bool elastic_;
  std::map<WorkerId, WorkerRecord> workers_;
  std::map<std::string, std::string> machines_;
  std::deque<uint64_t> replaced_;  // Hello::instance of the processes whose ids were taken over, oldest first
};

}  // namespace caravan::coordinator
