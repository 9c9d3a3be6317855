#include "coordinator/members/join_handler.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/log.h"
#include "coordinator/members/workers/hello.h"

namespace caravan::coordinator {

JoinHandler::JoinHandler(const config::ClusterConfig& config, const Timeouts& timeouts, proto::Transport& transport,
                         WorkerRegistry& registry, Lifecycle& lifecycle, RescalePolicy& policy,
                         const ProcessManager& processes, FailureHandler& failures)
    : config_(config),
      timeouts_(timeouts),
      transport_(transport),
      registry_(registry),
      lifecycle_(lifecycle),
      policy_(policy),
      processes_(processes),
      failures_(failures) {}

void JoinHandler::OnHello(proto::ConnectionId connection, proto::Hello hello) {
  if (std::ranges::count(pending_, connection, &PendingJoin::connection) > 0) return;
  const StatusOr<config::NodeConfig> node = CheckHello(hello, config_.nodes);
  if (lifecycle_.stopping()) {
    if (!node.ok() || !lifecycle_.KeepsWorkersOf(*node)) transport_.Send(connection, proto::Dismissal{});
  } else if (!node.ok()) {
    RejectHello(transport_, connection, hello, node.status());
    // The cluster cannot start if a node that it needs has another build.
    const bool is_named = std::ranges::count(config_.nodes, hello.node, &config::NodeConfig::name) > 0;
    if (is_named && lifecycle_.starting() && absl::IsFailedPrecondition(node.status())) {
      lifecycle_.Stop(Error(StatusCode::kUnavailable, "node {}: {}", hello.node, Message(node.status())));
    }
  } else if (std::optional<proto::Relocation> relocation = RelocationFor(hello, *node)) {
    transport_.Send(connection, *std::move(relocation));
  } else {
    pending_.push_back({connection, std::move(hello)});
  }
}

void JoinHandler::OnClosed(proto::ConnectionId connection) {
  std::erase_if(pending_, [&](const PendingJoin& join) { return join.connection == connection; });
}

void JoinHandler::Elapse(std::chrono::milliseconds time) {
  for (PendingJoin& join : pending_) join.waited += time;
}

void JoinHandler::AdmitPending() {
  for (PendingJoin& join : std::exchange(pending_, {})) {
    if (lifecycle_.stopping() || !Decide(join)) pending_.push_back(std::move(join));
  }
}

void JoinHandler::DismissPending() {
  for (PendingJoin& join : std::exchange(pending_, {})) OnHello(join.connection, std::move(join.hello));
}

bool JoinHandler::Decide(PendingJoin& join) {
  const StatusOr<WorkerRecord*> match = registry_.Match(join.hello, join.waited, timeouts_);
  if (!match.ok()) {
    RejectHello(transport_, join.connection, join.hello, match.status());
    return true;
  }
  if (*match == nullptr) return false;
  WorkerRecord& worker = **match;
  if (processes_.Manages(worker) && (worker.IsConnected() || !processes_.IsRunning(worker))) {
    RejectHello(transport_, join.connection, join.hello,
                Invalid("`caravan up` starts the workers of node {}", worker.id().node));
  } else {
    Admit(worker, join);
  }
  return true;
}

void JoinHandler::Admit(WorkerRecord& worker, PendingJoin& join) {
  if (worker.IsConnected()) failures_.Drop(worker, worker.Failure("it has joined again"), DropCause::kReplaced);
  registry_.Connect(worker, join.connection, std::move(join.hello));
  const bool is_newcomer = worker.desired() && !worker.assigned();
  Log(is_newcomer ? LogLevel::kInfo : LogLevel::kDebug, "{} has joined", worker.Title());
  if (is_newcomer || lifecycle_.starting()) policy_.NoteJoin();
}

}  // namespace caravan::coordinator
