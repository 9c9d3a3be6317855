// One worker of a cluster. Its id and its record outlast processes and plans, as a StatefulSet's pod name does.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/status.h"
#include "coordinator/config/cluster_config.h"
#include "coordinator/members/timeouts.h"
#include "coordinator/members/workers/worker_health.h"
#include "coordinator/members/workers/worker_session.h"

namespace caravan::coordinator {

// `index` can differ from PlannedWorker::index: a plan numbers a node's workers without gaps, even if it omits one.
struct WorkerId {
  std::string node;
  int index = 0;

  std::strong_ordering operator<=>(const WorkerId&) const = default;
};

using WorkerSet = std::set<WorkerId>;

class WorkerRecord {
 public:
  WorkerRecord(WorkerId id, config::NodeConfig node, bool pooled)
      : id_(std::move(id)), node_(std::move(node)), pooled_(pooled) {}

  const WorkerId& id() const { return id_; }
  const config::NodeConfig& node() const { return node_; }
  bool IsExternal() const { return node_.launch == config::Launch::kExternal; }
  bool pooled() const { return pooled_; }  // its node is a member of a pool

  const WorkerSession& session() const { return session_; }
  WorkerSession& session() { return session_; }
  WorkerState state() const { return session_.state(); }
  bool IsConnected() const { return state() != WorkerState::kAbsent; }

  // Hello::instance of the process that connected last, which may be gone.
  uint64_t instance() const { return instance_; }

  void Connect(proto::ConnectionId connection, proto::Hello hello);

  // Returns the session that it ends.
  WorkerSession Disconnect() { return std::exchange(session_, {}); }

  const WorkerHealth& health() const { return health_; }
  WorkerHealth& health() { return health_; }

  // Whether it has been away for so long that a plan should no longer wait for it.
  bool IsMissing(const Timeouts& timeouts) const;

  // A worker is desired unless `caravan scale` has removed it.
  bool desired() const { return desired_; }
  void set_desired(bool desired) { desired_ = desired; }

  // A worker is assigned if it has a part in the current plan, or in either plan of a rescale.
  bool assigned() const { return assigned_; }
  void set_assigned(bool assigned) { assigned_ = assigned; }

  bool IsNeeded() const { return desired_ || assigned_; }

  // The time that its processes have spent computing steps.
  std::chrono::nanoseconds busy() const { return busy_; }
  void AddBusy(std::chrono::nanoseconds time) { busy_ += time; }

  // Such as "worker left-0 on node left".
  std::string Title() const;

  // An error such as "worker left-0 on node left, while loading: WHAT".
  Status Failure(std::string_view what) const;

  void Elapse(std::chrono::milliseconds time);

 private:
  const WorkerId id_;
  const config::NodeConfig node_;
  const bool pooled_;
  WorkerSession session_;
  uint64_t instance_ = 0;
  WorkerHealth health_;
  bool desired_ = true;
  bool assigned_ = false;
  std::chrono::nanoseconds busy_{0};
};

}  // namespace caravan::coordinator
