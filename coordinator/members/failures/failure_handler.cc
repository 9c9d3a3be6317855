#include "coordinator/members/failures/failure_handler.h"

#include "base/log.h"

namespace caravan::coordinator {
namespace {

// Whether the process is in contact but of no use, so that it can be told why it must exit.
bool IsMisbehaving(DropCause cause) {
  return cause == DropCause::kCannotLoad || cause == DropCause::kProtocolError || cause == DropCause::kStalled;
}

}  // namespace

void FailureHandler::Drop(WorkerRecord& worker, const Status& reason, DropCause cause) {
  if (worker.IsExternal() && IsMisbehaving(cause))
    transport_.Send(worker.session().connection(), proto::Dismissal{reason});

  // If the launcher is about to report the process's own error, OnExits stops the cluster with that instead. Otherwise
  // the cluster stops before the session ends, so that this worker is dismissed too and reports no failure of its own.
  const bool awaits_exit = cause == DropCause::kDisconnected && processes_.IsRunning(worker);
  if (!awaits_exit && IsFatal(worker, cause)) lifecycle_.Stop(reason);
  const WorkerSession session = worker.Disconnect();
  if (lifecycle_.stopping()) return;

  if (cause == DropCause::kLeft) {
    transport_.Send(session.connection(), proto::Dismissal{});
  } else if (processes_.Manages(worker) || !IsMisbehaving(cause)) {
    transport_.Close(session.connection());
  }
  if (awaits_exit) {
    processes_.AwaitExit(worker);
  } else {
    processes_.Kill(worker);
  }
  RecordFailure(worker.health(), session, reason, cause);

  if (pipeline_.assignment().Has(worker.id())) {
    const bool crashed = !session.leaving() && (cause == DropCause::kDisconnected || cause == DropCause::kStalled);
    pipeline_.OnWorkerLost(worker.id(), session, reason, crashed);
  } else {
    Log(cause == DropCause::kLeft ? LogLevel::kInfo : LogLevel::kWarning, "{}", Message(reason));
  }
}

void FailureHandler::OnExits(const std::vector<WorkerExit>& exits) {
  for (const auto& [worker, reason, already_dropped] : exits) {
    if (lifecycle_.stopping()) return;
    if (IsFatal(*worker, DropCause::kDisconnected)) return lifecycle_.Stop(reason);
    if (worker->IsConnected()) {
      Drop(*worker, reason, DropCause::kDisconnected);
      continue;
    }
    WorkerHealth& health = worker->health();
    if (!already_dropped || reason != health.last_error()) Log(LogLevel::kWarning, "{}", Message(reason));
    if (already_dropped) {
      health.ReviseError(reason);
    } else {
      health.NoteFailure(reason);
      health.NoteFailedStart();
    }
  }
}

bool FailureHandler::IsFatal(const WorkerRecord& worker, DropCause cause) const {
  if (!pipeline_.assignment().Has(worker.id())) return false;
  const bool can_restart = worker.IsExternal() || processes_.Manages(worker);
  if (!options_.recovers || !can_restart || worker.state() == WorkerState::kMeasuring) return true;
  if (!lifecycle_.starting()) return false;
  // During start-up, an external worker's service manager may still bring it back, and a pool may do without it.
  const bool may_return =
      cause == DropCause::kDisconnected || cause == DropCause::kReplaced || cause == DropCause::kLeft;
  return !worker.IsExternal() || !(may_return || (worker.pooled() && cause == DropCause::kHeartbeatTimeout));
}

void FailureHandler::RecordFailure(WorkerHealth& health, const WorkerSession& session, const Status& reason,
                                   DropCause cause) const {
  health.NoteFailure(reason, /*persistent=*/cause == DropCause::kCannotLoad);
  const bool keeps_dying_in_load = session.state() == WorkerState::kLoading && health.IsCrashLooping();
  if (cause == DropCause::kCannotLoad || keeps_dying_in_load) health.NoteFailedStart();
  if (session.leaving()) health.AssumeDownFor(options_.timeouts.recovery);
}

}  // namespace caravan::coordinator
