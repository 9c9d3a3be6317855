// Brings a cluster's workers from their first Hello to serving, back to serving after a failure, and from one plan to
// the next. Like a Kubernetes controller, it reconciles: after each event it compares what is with what should be, and
// orders the difference. So a failure during a recovery or a rescale needs no case of its own.
//
// The supervisor itself only routes events to its parts. Each part uses only those above it in this list:
//
//   WorkerRegistry   who the workers are, and the state and health of each
//   Lifecycle        whether the cluster starts, serves, recovers or stops
//   ActivePipeline   the current plan, its links and its epochs
//   Assigner         which worker gets which part of a plan
//   WeightLoader     the orders to download, load and release layers
//   RescalePolicy    when the plan should change, and to which workers
//   Startup          the first plan
//   Rescaler         each later change of plan
//   ProcessManager   the processes that the launcher starts
//   FailureHandler   what follows from the loss of a worker
//   Watchdog         the timeouts of heartbeats, links and recovery
//   JoinHandler      which processes may join
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/members/active_pipeline.h"
#include "coordinator/members/failures/failure_handler.h"
#include "coordinator/members/failures/process_manager.h"
#include "coordinator/members/failures/watchdog.h"
#include "coordinator/members/join_handler.h"
#include "coordinator/members/lifecycle.h"
#include "coordinator/members/plans/assigner.h"
#include "coordinator/members/plans/rescale_policy.h"
#include "coordinator/members/plans/rescaler.h"
#include "coordinator/members/plans/startup.h"
#include "coordinator/members/plans/weight_loader.h"

namespace caravan::coordinator {

// Not thread-safe. Neither it nor its parts have a thread or a clock: they learn of time only through Elapse.
class Supervisor {
 public:
  // The references must outlive it. `plan` is as in Coordinator::Start. No process is started before the first Elapse.
  Supervisor(SupervisorClient& client, proto::Transport& transport, Deployment deployment, config::ClusterConfig config,
             plan::Plan plan, const SupervisorOptions& options);
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  void Handle(proto::Transport::Event event);
  void Elapse(std::chrono::milliseconds time);

  // Queues the request for a later Elapse. The client hears of its outcome through FinishScale.
  void Scale(ScaleRequest request);

  // Fails every request with `reason`, and dismisses the workers.
  void Stop(const Status& reason, StopMode mode);

  const Lifecycle& lifecycle() const { return lifecycle_; }
  const WorkerRegistry& registry() const { return registry_; }
  const ActivePipeline& pipeline() const { return pipeline_; }

  // Fails if a new request may not even wait in the queue.
  Status CheckAdmitsRequests() const;

  // What the cluster waits for, or why it stops. Empty while it is ready.
  std::string Detail() const;

  // The rescale that is under way, such as "adding left-1". Empty if there is none.
  std::string DescribeRescale() const { return rescaler_.Describe(); }

 private:
  void OnEvent(proto::ConnectionId connection, proto::Transport::Opened opened);
  void OnEvent(proto::ConnectionId connection, const proto::Transport::Closed& closed);
  void OnEvent(proto::ConnectionId connection, proto::PeerMessage message);

  // These take the messages of a worker that has joined. If one fails, the worker is dropped.
  static Status OnMessage(WorkerRecord& worker, const proto::PeerMessage& other);
  static Status OnMessage(WorkerRecord& worker, const proto::Heartbeat& heartbeat);
  Status OnMessage(WorkerRecord& worker, const proto::ProbeReport& report);
  Status OnMessage(WorkerRecord& worker, const proto::FetchReport& report);
  Status OnMessage(WorkerRecord& worker, const proto::LoadReport& report);
  Status OnMessage(WorkerRecord& worker, const proto::LinkReport& report);
  Status OnMessage(WorkerRecord& worker, proto::StepReport report);
  Status OnMessage(WorkerRecord& worker, proto::LoopTokens tokens);
  Status OnMessage(WorkerRecord& worker, proto::StatsReport report);
  Status OnMessage(WorkerRecord& worker, proto::Leave leave);

  void Reconcile();
  void RemoveUnneededWorkers();
  void FlushIfStopping();

  SupervisorClient& client_;
  proto::Transport& transport_;
  const Deployment deployment_;
  const config::ClusterConfig config_;
  const SupervisorOptions options_;

  WorkerRegistry registry_{config_.nodes, /*elastic=*/options_.launcher != nullptr};
  Lifecycle lifecycle_{client_, transport_, registry_};
  ActivePipeline pipeline_{config_, deployment_, options_, client_, transport_, registry_, lifecycle_};
  Assigner assigner_{config_, deployment_, registry_, options_.launcher};
  WeightLoader loader_{deployment_, transport_, registry_};
  RescalePolicy policy_{config_, options_.timeouts, registry_, assigner_};
  Startup startup_{config_, options_, transport_, registry_, lifecycle_, pipeline_, assigner_, policy_};
  Rescaler rescaler_{options_.timeouts, client_, registry_, lifecycle_, pipeline_, policy_};
  ProcessManager processes_{options_.timeouts, options_.launcher, transport_, registry_};
  FailureHandler failures_{options_, transport_, lifecycle_, pipeline_, processes_};
  Watchdog watchdog_{config_,    options_,  client_,  transport_, registry_,
                     lifecycle_, pipeline_, startup_, rescaler_,  failures_};
  JoinHandler joins_{config_, options_.timeouts, transport_, registry_, lifecycle_, policy_, processes_, failures_};
};

}  // namespace caravan::coordinator
