#include "coordinator/members/workers/worker_session.h"

#include <utility>

namespace caravan::coordinator {

Status UnexpectedMessage() { return Invalid("it sent an unexpected message"); }

WorkerSession::WorkerSession(proto::ConnectionId connection, proto::Hello hello)
    : state_(WorkerState::kIdle),
      connection_(connection),
      hello_(std::move(hello)),
      digest_(hello_.loaded_stage ? hello_.loaded_stage->digest : 0) {}

void WorkerSession::Elapse(std::chrono::milliseconds time) {
  since_heartbeat_ += time;
  since_progress_ += time;
}

void WorkerSession::OnHeartbeat(const proto::Heartbeat& heartbeat) {
  const proto::Heartbeat last = std::exchange(heartbeat_, heartbeat);
  since_heartbeat_ = {};
  if (!heartbeat.working || heartbeat.loaded_bytes != last.loaded_bytes || heartbeat.steps != last.steps) {
    since_progress_ = {};
  }
}

void WorkerSession::BeginFetch(const proto::LoadOrder& order) {
  fetch_digest_ = order.digest;
  fetch_ticket_ = order.ticket;
}

void WorkerSession::EndFetch(const proto::FetchReport& report) {
  fetch_ticket_ = 0;
  if (!report.status.ok()) fetch_digest_ = 0;
}

void WorkerSession::BeginLoad(const proto::LoadOrder& order) {
  state_ = WorkerState::kLoading;
  digest_ = order.digest;
  load_ticket_ = order.ticket;
}

void WorkerSession::BeginRelease(uint64_t ticket) {
  state_ = WorkerState::kReleasing;
  digest_ = load_id_ = fetch_digest_ = fetch_ticket_ = 0;
  load_ticket_ = ticket;
}

void WorkerSession::EndLoadOrRelease(const proto::LoadReport& report) {
  load_ticket_ = 0;
  if (state_ != WorkerState::kReleasing && report.status.ok()) {
    state_ = WorkerState::kLoaded;
    load_id_ = report.load_id;
  } else {
    state_ = WorkerState::kIdle;
    digest_ = 0;
  }
}

}  // namespace caravan::coordinator
