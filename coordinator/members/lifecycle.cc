#include "coordinator/members/lifecycle.h"

#include <algorithm>

namespace caravan::coordinator {
namespace {

constexpr std::chrono::seconds kDisconnectTimeout{2};

}  // namespace

Status Lifecycle::Rejection() const {
  return rejecting_ ? Status(StatusCode::kUnavailable, error_.message()) : OkStatus();
}

void Lifecycle::BecomeReady() {
  state_ = ClusterState::kReady;
  error_ = OkStatus();
  rejecting_ = false;
}

void Lifecycle::Pause(const Status& reason) {
  if (!rejecting_ && !reason.ok()) error_ = reason;
  if (ready()) state_ = ClusterState::kRecovering;
}

void Lifecycle::RejectRequests(const Status& reason) {
  error_ = reason;
  rejecting_ = true;
  client_.FailAll(Rejection());
}

void Lifecycle::Stop(const Status& reason, StopMode mode) {
  if (stopping()) return;
  state_ = ClusterState::kStopping;
  stop_mode_ = mode;
  client_.Interrupt({});
  RejectRequests(reason);
  for (const WorkerRecord& worker : registry_.workers()) {
    if (!worker.IsConnected()) continue;
    const bool stays = KeepsWorkersOf(worker.node()) && !worker.session().leaving();
    transport_.Send(worker.session().connection(), stays ? proto::PeerMessage(proto::Unlink{}) : proto::Dismissal{});
  }
}

bool Lifecycle::KeepsWorkersOf(const config::NodeConfig& node) const {
  return node.launch == config::Launch::kExternal && stop_mode_ == StopMode::kKeepExternal;
}

bool Lifecycle::HasStopped() const {
  const auto must_go = [&](const WorkerRecord& worker) {
    return worker.IsConnected() && !KeepsWorkersOf(worker.node());
  };
  return stopping() && (std::ranges::none_of(registry_.workers(), must_go) || since_stop_ > kDisconnectTimeout);
}

void Lifecycle::Elapse(std::chrono::milliseconds time) {
  if (stopping()) since_stop_ += time;
}

}  // namespace caravan::coordinator
