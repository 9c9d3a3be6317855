// The state of the cluster as a whole: whether it starts, serves, recovers or stops, why, and whether requests may
// wait.
#pragma once

#include <chrono>

#include "base/status.h"
#include "coordinator/cluster_status.h"
#include "coordinator/members/supervisor_client.h"
#include "coordinator/members/workers/worker_registry.h"
#include "proto/transport/transport.h"

namespace caravan::coordinator {

enum class StopMode {
  kDismissAll,
  kKeepExternal,  // external workers keep their weights and wait for the next coordinator
};

class Lifecycle {
 public:
  Lifecycle(SupervisorClient& client, proto::Transport& transport, const WorkerRegistry& registry)
      : client_(client), transport_(transport), registry_(registry) {}

  ClusterState state() const { return state_; }
  bool starting() const { return state_ == ClusterState::kStarting; }
  bool ready() const { return state_ == ClusterState::kReady; }
  bool stopping() const { return state_ == ClusterState::kStopping; }

  // Why the cluster does not serve, if a failure is the reason.
  const Status& error() const { return error_; }

  // Whether new requests fail at once, and the status that they then get.
  bool rejecting() const { return rejecting_; }
  Status Rejection() const;

  // Records why there is no first plan yet, or that there now is one.
  void NotePlanning(const Status& outcome) { error_ = outcome; }

  void BecomeReady();

  // A ready cluster begins to recover. `reason` is success if the pause is planned.
  void Pause(const Status& reason);

  // Fails every request, and rejects new ones until the cluster is ready again.
  void RejectRequests(const Status& reason);

  // Fails every request with `reason`, and dismisses the workers. This is final, and later calls do nothing.
  void Stop(const Status& reason, StopMode mode = StopMode::kKeepExternal);

  // While it stops: whether the node's workers stay for the next coordinator.
  bool KeepsWorkersOf(const config::NodeConfig& node) const;

  // Whether it has stopped, and the dismissed workers have disconnected or had their time to.
  bool HasStopped() const;

  void Elapse(std::chrono::milliseconds time);

 private:
  SupervisorClient& client_;
  proto::Transport& transport_;
  const WorkerRegistry& registry_;

  ClusterState state_ = ClusterState::kStarting;
  Status error_;
  bool rejecting_ = false;
  StopMode stop_mode_ = StopMode::kKeepExternal;
  std::chrono::milliseconds since_stop_{0};
};

}  // namespace caravan::coordinator
