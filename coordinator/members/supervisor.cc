#include "coordinator/members/supervisor.h"

#include <optional>
#include <utility>
#include <variant>

#include "base/log.h"

namespace caravan::coordinator {

Supervisor::Supervisor(SupervisorClient& client, proto::Transport& transport, Deployment deployment,
                       config::ClusterConfig config, plan::Plan plan, const SupervisorOptions& options)
    : client_(client),
      transport_(transport),
      deployment_(std::move(deployment)),
      config_(std::move(config)),
      options_(options) {
  CARAVAN_CHECK(options_.launcher != nullptr || !plan.workers.empty());
  if (!plan.workers.empty()) pipeline_.Install(assigner_.FromPlan(std::move(plan)));
}

void Supervisor::Handle(proto::Transport::Event event) {
  std::visit([&](auto& what) { OnEvent(event.connection, std::move(what)); }, event.what);
  FlushIfStopping();
}

void Supervisor::Elapse(std::chrono::milliseconds time) {
  lifecycle_.Elapse(time);
  if (lifecycle_.stopping()) return;
  registry_.Elapse(time);
  processes_.Elapse(time);
  policy_.Elapse(time);
  joins_.Elapse(time);

  // Any of these may stop the cluster, and after that the launcher must not be called.
  const auto runs = [&] { return !lifecycle_.stopping(); };
  watchdog_.CheckWorkers();
  if (runs()) failures_.OnExits(processes_.CollectExits());
  if (runs()) watchdog_.CheckLinks(time);
  if (runs() && options_.CanRescale() && !lifecycle_.starting()) rescaler_.Advance(time);
  if (runs()) RemoveUnneededWorkers();
  if (runs()) watchdog_.CheckRecovery(time);
  Reconcile();
  if (runs()) failures_.OnExits(processes_.StartMissing());
  FlushIfStopping();
}

void Supervisor::Scale(ScaleRequest request) {
  if (!options_.CanRescale()) {
    client_.FinishScale(request.ticket, Invalid("this cluster's plan cannot be changed"));
  } else if (lifecycle_.starting() || lifecycle_.stopping()) {
    client_.FinishScale(request.ticket, CheckAdmitsRequests());
  } else {
    rescaler_.Enqueue(std::move(request));
  }
}

void Supervisor::Stop(const Status& reason, StopMode mode) {
  lifecycle_.Stop(reason, mode);
  FlushIfStopping();
}

Status Supervisor::CheckAdmitsRequests() const {
  if (lifecycle_.starting()) return Error(StatusCode::kUnavailable, "the cluster is starting: {}", Detail());
  return lifecycle_.Rejection();
}

std::string Supervisor::Detail() const {
  if (lifecycle_.ready() || lifecycle_.stopping()) return std::string(Message(lifecycle_.error()));
  return lifecycle_.starting() ? startup_.DescribeWait() : pipeline_.DescribeWait();
}

void Supervisor::Reconcile() {
  joins_.AdmitPending();
  if (lifecycle_.stopping() || (lifecycle_.starting() && !startup_.ChoosePlan())) return;
  loader_.Reconcile(pipeline_.assignment(), rescaler_.upcoming());
  pipeline_.LinkIfLoaded();
}

// Lets go of the workers that have asked to leave, and of the processes that have been scaled away.
void Supervisor::RemoveUnneededWorkers() {
  // A worker that no plan can do without may still leave when that interrupts no request.
  const bool is_quiet = lifecycle_.starting() || (rescaler_.idle() && policy_.LeavesAreQuiet() && client_.idle());
  for (WorkerRecord& worker : registry_.workers()) {
    if (!worker.session().leaving() || (worker.assigned() && !is_quiet)) continue;
    failures_.Drop(worker, Error(StatusCode::kUnavailable, "{} has left", worker.Title()), DropCause::kLeft);
    if (lifecycle_.stopping()) return;
  }
  if (processes_.RetireUnneeded()) rescaler_.ConfirmApplied();
}

// Any part may stop the cluster, so this follows every event. It answers whoever still waits in a queue.
void Supervisor::FlushIfStopping() {
  if (!lifecycle_.stopping()) return;
  rescaler_.FailAll(lifecycle_.Rejection());
  joins_.DismissPending();
}

void Supervisor::OnEvent(proto::ConnectionId /*connection*/, proto::Transport::Opened /*opened*/) {}

void Supervisor::OnEvent(proto::ConnectionId connection, const proto::Transport::Closed& closed) {
  joins_.OnClosed(connection);
  WorkerRecord* worker = registry_.Find(connection);
  if (worker == nullptr) return;
  const char* gone = worker->session().hello().address.IsLoopback() ? "it has exited" : "it has exited or is cut off";
  failures_.Drop(*worker, worker->Failure(absl::IsUnavailable(closed.reason) ? gone : Message(closed.reason)),
                 DropCause::kDisconnected);
  Reconcile();
}

void Supervisor::OnEvent(proto::ConnectionId connection, proto::PeerMessage message) {
  // These come with every step or heartbeat, so reconciling after them is left to the next Elapse.
  const bool is_routine = std::holds_alternative<proto::StepReport>(message) ||
                          std::holds_alternative<proto::LoopTokens>(message) ||
                          std::holds_alternative<proto::Heartbeat>(message);
  if (WorkerRecord* worker = registry_.Find(connection)) {
    if (lifecycle_.stopping()) return;
    const Status status = std::visit([&](auto& content) { return OnMessage(*worker, std::move(content)); }, message);
    if (!status.ok()) failures_.Drop(*worker, worker->Failure(Message(status)), DropCause::kProtocolError);
  } else if (auto* hello = std::get_if<proto::Hello>(&message)) {
    joins_.OnHello(connection, std::move(*hello));
  }
  if (!is_routine) Reconcile();
}

Status Supervisor::OnMessage(WorkerRecord& /*worker*/, const proto::PeerMessage& /*other*/) {
  return UnexpectedMessage();
}

Status Supervisor::OnMessage(WorkerRecord& worker, const proto::Heartbeat& heartbeat) {
  worker.session().OnHeartbeat(heartbeat);
  return OkStatus();
}

Status Supervisor::OnMessage(WorkerRecord& worker, const proto::ProbeReport& report) {
  return startup_.OnProbeReport(worker, report);
}

Status Supervisor::OnMessage(WorkerRecord& worker, const proto::FetchReport& report) {
  const std::optional<LoadFailure> failure = WeightLoader::OnFetchReport(worker, report);
  if (failure && rescaler_.OnFetchFailure(worker.id(), *failure) && !pipeline_.assignment().Has(worker.id())) {
    failures_.Drop(worker, failure->reason, DropCause::kCannotLoad);
  }
  return OkStatus();
}

Status Supervisor::OnMessage(WorkerRecord& worker, const proto::LoadReport& report) {
  const std::optional<LoadFailure> failure = WeightLoader::OnLoadReport(worker, report);
  if (!failure) return OkStatus();
  rescaler_.OnLoadFailure(worker.id(), *failure);
  // After a rollback, the worker stays if the old plan has other layers for it.
  const Assignment& current = pipeline_.assignment();
  if (!current.Has(worker.id()) || current.DigestFor(worker.id()) == failure->digest) {
    failures_.Drop(worker, failure->reason, DropCause::kCannotLoad);
  }
  return OkStatus();
}

Status Supervisor::OnMessage(WorkerRecord& worker, const proto::LinkReport& report) {
  ASSIGN_OR_RETURN(const bool all_linked, pipeline_.OnLinkReport(worker, report));
  if (!all_linked) return OkStatus();
  if (rescaler_.switching()) {
    rescaler_.Complete();
  } else if (!lifecycle_.starting()) {
    Log(LogLevel::kInfo, "the cluster has recovered");
  }
  watchdog_.NoteLinked();
  pipeline_.Resume();
  return OkStatus();
}

Status Supervisor::OnMessage(WorkerRecord& worker, proto::StepReport report) {
  ASSIGN_OR_RETURN(const bool succeeded, pipeline_.OnStepReport(worker, std::move(report)));
  if (succeeded) watchdog_.NoteHealthy();
  return OkStatus();
}

Status Supervisor::OnMessage(WorkerRecord& worker, proto::LoopTokens tokens) {
  return pipeline_.OnLoopTokens(worker, std::move(tokens));
}

Status Supervisor::OnMessage(WorkerRecord& worker, proto::StatsReport report) {
  return client_.OnResult(worker.session().connection(), std::move(report));
}

Status Supervisor::OnMessage(WorkerRecord& worker, proto::Leave /*leave*/) {
  Log(LogLevel::kInfo, "{} asks to leave", worker.Title());
  worker.session().OnLeave();
  policy_.NoteLeave();
  return OkStatus();
}

}  // namespace caravan::coordinator
