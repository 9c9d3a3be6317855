#include "coordinator/members/failures/process_manager.h"

namespace caravan::coordinator {
namespace {

constexpr std::chrono::seconds kExitTimeout{1};
constexpr std::chrono::seconds kRetireTimeout{10};

}  // namespace

bool ProcessManager::IsIn(const WorkerRecord& worker, State state) const {
  const auto child = children_.find(worker.id());
  return child != children_.end() && child->second.state == state;
}

bool ProcessManager::IsRunning(const WorkerRecord& worker) const { return IsIn(worker, State::kRunning); }

void ProcessManager::Elapse(std::chrono::milliseconds time) {
  for (auto& [id, child] : children_) {
    if (!registry_.at(id).IsConnected()) child.waited += time;
  }
}

std::vector<WorkerExit> ProcessManager::StartMissing() {
  std::vector<WorkerExit> failures;
  for (WorkerRecord& worker : registry_.workers()) {
    if (!Manages(worker) || !worker.IsNeeded()) continue;
    if (children_.contains(worker.id()) || worker.health().IsBackingOff()) continue;
    if (const Status status = launcher_->Start(worker.node(), worker.id().index); status.ok()) {
      children_[worker.id()] = {State::kRunning};
    } else {
      failures.push_back({&worker, Error(StatusCode::kUnavailable, "{}: {}", worker.Title(), Message(status))});
    }
  }
  return failures;
}

std::vector<WorkerExit> ProcessManager::CollectExits() {
  std::vector<WorkerExit> exits;
  if (launcher_ == nullptr) return exits;
  for (const Launcher::ExitNotice& notice : launcher_->TakeExits()) {
    const auto child = children_.extract({notice.node, notice.index});
    if (!child || child.mapped().state == State::kRetiring) continue;
    WorkerRecord& worker = registry_.at(child.key());
    const Status reason = notice.status.ok() ? worker.Failure("it has exited")
                                             : Status(StatusCode::kUnavailable, notice.status.message());
    exits.push_back({&worker, reason, child.mapped().state == State::kExiting});
  }
  for (WorkerRecord& worker : registry_.workers()) {
    if (worker.IsConnected() || !children_.contains(worker.id())) continue;
    const auto [state, waited] = children_.at(worker.id());
    if (state == State::kRunning && waited > timeouts_.join) {
      exits.push_back({&worker, Error(StatusCode::kUnavailable,
                                      "{} has not joined in {:g} s; check that its node can reach cluster_listen",
                                      worker.Title(), InSeconds(timeouts_.join))});
      Kill(worker);
    } else if (state == State::kExiting && waited > kExitTimeout) {
      exits.push_back({&worker, worker.health().last_error(), /*already_dropped=*/true});
      Kill(worker);
    } else if (state == State::kRetiring && waited > kRetireTimeout) {
      Kill(worker);
    }
  }
  return exits;
}

void ProcessManager::AwaitExit(const WorkerRecord& worker) { children_.at(worker.id()) = {State::kExiting}; }

void ProcessManager::Kill(const WorkerRecord& worker) {
  if (children_.erase(worker.id()) > 0) launcher_->Kill(worker.id().node, worker.id().index);
}

bool ProcessManager::RetireUnneeded() {
  bool all_gone = true;
  for (WorkerRecord& worker : registry_.workers()) {
    if (!Manages(worker) || worker.IsNeeded()) continue;
    if (worker.IsConnected()) {
      transport_.Send(worker.Disconnect().connection(), proto::Dismissal{});
      if (IsRunning(worker)) children_[worker.id()] = {State::kRetiring};
    } else if (IsRunning(worker)) {
      Kill(worker);
    }
    all_gone = all_gone && !IsIn(worker, State::kRetiring);
  }
  return all_gone;
}

}  // namespace caravan::coordinator
