#include "worker/worker.h"

#include <unistd.h>

#include <chrono>
#include <memory>
#include <thread>
#include <utility>

#include "base/address.h"
#include "base/log.h"
#include "base/machine.h"
#include "model/checkpoint.h"
#include "proto/transport.h"
#include "worker/link.h"
#include "worker/stage_runner.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// A worker may be started before its coordinator.
constexpr std::chrono::seconds kJoinPatience{60};
constexpr std::chrono::milliseconds kJoinRetry{200};

struct Membership {
  std::unique_ptr<Transport> transport;
  ConnectionId coordinator = ConnectionId::kNone;
};

StatusOr<Membership> TryToJoin(const Address& coordinator, const Secret& secret, Clock::time_point deadline) {
  Membership membership;
  ASSIGN_OR_RETURN(membership.transport, Transport::Listen({coordinator.host, 0}, secret));
  ASSIGN_OR_RETURN(membership.coordinator, membership.transport->Dial(coordinator));
  while (const std::optional<Transport::Event> event = membership.transport->Next(deadline)) {
    if (event->connection != membership.coordinator) continue;
    if (const auto* closed = std::get_if<Transport::Closed>(&event->what)) return closed->reason;
    return membership;
  }
  return Error(StatusCode::kUnavailable, "no cluster answers there");
}

StatusOr<Membership> Join(const Address& coordinator, const std::filesystem::path& credentials) {
  const Clock::time_point deadline = Clock::now() + kJoinPatience;
  for (int attempt = 0;; ++attempt) {
    // Dialling with no real secret tells a coordinator that has yet to start from one that is someone else's.
    const Secret secret = Secret::Find(credentials, coordinator.port).value_or(Secret::Generate());
    StatusOr<Membership> membership = TryToJoin(coordinator, secret, deadline);
    if (absl::IsUnauthenticated(membership.status())) {
      ASSIGN_OR_RETURN(const Secret latest, Secret::Find(credentials, coordinator.port));
      if (!latest.Matches(secret.text())) continue;
      return Error(StatusCode::kUnauthenticated,
                   "the credentials in {} are another cluster's; pass this one's folder as --credentials",
                   credentials.string());
    }
    if (!absl::IsUnavailable(membership.status())) return membership;
    if (Clock::now() >= deadline) {
      return Error(StatusCode::kUnavailable, "{} after {} s; start the coordinator, and give --join its cluster_listen",
                   Message(membership.status()), kJoinPatience.count());
    }
    if (attempt == 0) Log(LogLevel::kInfo, "waiting for a coordinator at {}", coordinator.ToString());
    std::this_thread::sleep_for(kJoinRetry);
  }
}

// Serves the connections of a worker that has joined.
class Worker {
 public:
  Worker(Membership membership, bool pinned)
      : transport_(std::move(membership.transport)), coordinator_(membership.coordinator), pinned_(pinned) {}

  Status Run(Hello hello) {
    hello.address = transport_->address();
    transport_->Send(coordinator_, std::move(hello));
    for (Clock::time_point heartbeat_due = Clock::now(); !outcome_;) {
      if (Clock::now() >= heartbeat_due) {
        SendHeartbeat();
        heartbeat_due = Clock::now() + kHeartbeatPeriod;
      }
      if (std::optional<Transport::Event> event = transport_->Next(heartbeat_due)) {
        std::visit([&](auto& what) { On(event->connection, std::move(what)); }, event->what);
      }
    }
    const Status failure = runner_ ? runner_->failure() : OkStatus();
    return failure.ok() ? *outcome_ : failure;
  }

 private:
  void SendHeartbeat() {
    Heartbeat heartbeat = runner_ ? runner_->Progress() : Heartbeat{};
    heartbeat.resident_bytes = ResidentBytes(getpid());
    transport_->Send(coordinator_, heartbeat);
  }

  void On(ConnectionId connection, Transport::Opened /*opened*/) {
    if (connection != next_stage_) return;
    transport_->Send(coordinator_, LinkReport{epoch_});
  }

  void On(ConnectionId connection, const Transport::Closed& closed) {
    if (connection == coordinator_) outcome_ = At("lost the coordinator", closed.reason);
    if (connection == next_stage_) transport_->Send(coordinator_, LinkReport{epoch_, closed.reason});
  }

  void On(ConnectionId connection, PeerMessage message) {
    if (auto* transit = std::get_if<Transit>(&message); transit != nullptr && runner_) {
      runner_->Enqueue(std::move(*transit));
    } else if (connection != coordinator_) {
      transport_->Close(connection);
    } else if (const auto* request = std::get_if<HeaderRequest>(&message); request != nullptr && !runner_) {
      SendHeaders(*request);
    } else if (auto* load = std::get_if<LoadOrder>(&message); load != nullptr && !runner_) {
      Load(std::move(*load));
    } else if (const auto* link = std::get_if<LinkOrder>(&message); link != nullptr && runner_) {
      Relink(*link);
    } else if (const auto* dismissal = std::get_if<Dismissal>(&message)) {
      outcome_ = dismissal->status;
    } else {
      outcome_ = Error(StatusCode::kInternal, "the coordinator sent a message out of turn");
    }
  }

  void SendHeaders(const HeaderRequest& request) {
    StatusOr<std::vector<FileHeader>> headers = ExportHeaders(request.model, request.names);
    HeaderReport report{headers.status()};
    if (headers.ok()) report.headers = *std::move(headers);
    transport_->Send(coordinator_, std::move(report));
  }

  void Load(LoadOrder order) {
    Log(LogLevel::kInfo, "joined as {}, with layers {}-{}", order.name, order.spec.layers.begin,
        order.spec.layers.end - 1);
    if (pinned_) order.cpus.clear();
    runner_.emplace(std::move(order),
                    [this](PeerMessage report) { transport_->Send(coordinator_, std::move(report)); });
  }

  void Relink(const LinkOrder& order) {
    epoch_ = order.epoch;
    transport_->Close(std::exchange(next_stage_, ConnectionId::kNone));
    SendHeartbeat();  // so that a cluster that is ready knows what its loaded workers hold
    if (!order.next) {
      runner_->BeginEpoch(epoch_, nullptr);
      transport_->Send(coordinator_, LinkReport{epoch_});
    } else if (const StatusOr<ConnectionId> dialled = transport_->Dial(*order.next); dialled.ok()) {
      next_stage_ = *dialled;
      runner_->BeginEpoch(epoch_, std::make_shared<StreamLink>(*transport_, next_stage_));
    } else {
      transport_->Send(coordinator_, LinkReport{epoch_, dialled.status()});
    }
  }

  const std::unique_ptr<Transport> transport_;
  const ConnectionId coordinator_;
  const bool pinned_;  // by its own options, which outrank the cluster file
  ConnectionId next_stage_ = ConnectionId::kNone;
  Epoch epoch_ = 0;
  std::optional<Status> outcome_;
  std::optional<StageRunner> runner_;  // its thread uses the transport, so it ends first
};

}  // namespace

Status RunWorker(const WorkerOptions& options) {
  RETURN_IF_ERROR(RequireLoopback(options.join));
  if (!options.cpus.empty()) RETURN_IF_ERROR(PinThread(options.cpus));
  const Machine machine = ProbeMachine();
  StatusOr<Membership> membership = Join(options.join, options.credentials);
  RETURN_IF_ERROR(At(fmt::format("cannot join {}", options.join.ToString()), membership.status()));
  return Worker(*std::move(membership), !options.cpus.empty())
      .Run({.version = std::string(ClusterVersion()),
            .node = options.node,
            .index = options.index,
            .pid = getpid(),
            .memory_bytes = machine.memory_bytes,
            .cores = static_cast<int>(AllowedCpus().size())});
}

}  // namespace caravan
