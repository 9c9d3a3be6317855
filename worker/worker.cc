#include "worker/worker.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

#include "base/files/file.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/system/interrupt.h"
#include "base/system/machine.h"
#include "kernels/cpu/isa.h"
#include "worker/session.h"

namespace caravan::worker {
namespace {

using Clock = std::chrono::steady_clock;

// How long an exiting worker waits for its step to end and its stage to finish saving the cache.
constexpr std::chrono::seconds kExitTimeout{30};

// Shows a liveness probe that the worker's main loop is running, and in which state.
class HealthFile {
 public:
  explicit HealthFile(std::filesystem::path path) : path_(std::move(path)) {}
  HealthFile(const HealthFile&) = delete;
  HealthFile& operator=(const HealthFile&) = delete;
  ~HealthFile() {
    std::error_code ignored;
    if (written_) std::filesystem::remove(path_, ignored);
  }

  // Overwrites the file in place, so that a reader never finds it missing or empty.
  Status Write(std::string_view state) {
    if (path_.empty() || Clock::now() < due_) return OkStatus();
    due_ = Clock::now() + std::chrono::milliseconds(750);
    const std::string line = fmt::format("{}\n", state);
    ASSIGN_OR_RETURN(const File file, File::OpenToWrite(path_));
    written_ = true;
    RETURN_IF_ERROR(file.WriteAt(0, line));
    return file.Truncate(std::ssize(line));
  }

 private:
  const std::filesystem::path path_;
  Clock::time_point due_;
  bool written_ = false;
};

// The worker's main loop, which joins one coordinator after another.
class Worker {
 public:
  Worker(const WorkerOptions& options, proto::Hello hello, StageManager& manager)
      : given_(options), options_(options), hello_(std::move(hello)), manager_(manager), health_(options.health_file) {
    if (options.external) interrupt_.emplace();
  }

  Status Run() {
    RETURN_IF_ERROR(At("--health-file", health_.Write("waiting")));
    for (std::optional<std::weak_ptr<Membership>> last;;) {
      StatusOr<std::shared_ptr<Membership>> membership = Join(options_, last, [this] {
        health_.Write("waiting").IgnoreError();
        return Signal() == 0 ? OkStatus() : Status(StatusCode::kCancelled, "interrupted");
      });
      if (Signal() != 0) return OkStatus();
      RETURN_IF_ERROR(At(fmt::format("cannot join {}", options_.join.ToString()), membership.status()));
      last = *membership;

      const Session::End end = Serve(*std::move(membership));
      if (const auto* dismissal = std::get_if<proto::Dismissal>(&end)) {
        return manager_.failure().ok() ? dismissal->status : manager_.failure();
      }
      if (const auto* relocation = std::get_if<proto::Relocation>(&end)) {
        RETURN_IF_ERROR(Relocate(*relocation));
        continue;
      }
      RETURN_IF_ERROR(manager_.failure());
      const Status loss = At("lost the coordinator", std::get<proto::Transport::Closed>(end).reason);
      if (!options_.external) return loss;
      Log(LogLevel::kWarning, "{}", Message(loss));
      std::this_thread::sleep_for(proto::kHeartbeatPeriod);  // back off from a coordinator that hangs up at once
    }
  }

 private:
  int Signal() const { return interrupt_ ? interrupt_->signal() : 0; }

  Session::End Serve(std::shared_ptr<Membership> membership) {
    Session session(std::move(membership), manager_, hello_);
    for (std::optional<Clock::time_point> leave_by;;) {
      health_.Write(session.Health()).IgnoreError();
      if (std::optional<Session::End> end = session.Poll()) return *std::move(end);
      if (Signal() == 0) continue;
      if (!leave_by) {
        if (Signal() != SIGTERM || !session.AskToLeave()) return proto::Dismissal{};
        Log(LogLevel::kInfo, "leaving once the cluster can do without it; a second signal ends it at once");
        leave_by = Clock::now() + options_.leave_timeout;
      }
      if (Signal() != SIGTERM || Clock::now() >= *leave_by) return proto::Dismissal{};
    }
  }

  Status Relocate(const proto::Relocation& to) {
    if (!to.host.empty()) {
      if (!given_.address.empty() && given_.address != to.host) {
        return Invalid("--address is {}, but the cluster file gives node {} the address {}; leave out one of them",
                       given_.address, given_.node, to.host);
      }
      options_.address = to.host;
    }
    if (!to.ports.IsAny()) {
      if (!given_.ports.IsAny() && (given_.ports.first < to.ports.first || given_.ports.last > to.ports.last)) {
        return Invalid("--ports is {}-{}, but the cluster file gives node {} the ports {}-{}; leave out one of them",
                       given_.ports.first, given_.ports.last, given_.node, to.ports.first, to.ports.last);
      }
      if (given_.ports.IsAny()) options_.ports = to.ports;
    }
    return OkStatus();
  }

  const WorkerOptions& given_;
  WorkerOptions options_;  // `given_`, plus what the cluster file adds
  const proto::Hello hello_;
  StageManager& manager_;
  HealthFile health_;
  std::optional<Interrupt> interrupt_;
};

// Destroys `manager`, or exits the process if that takes too long. A hung step cannot be cancelled, and whatever
// restarts the worker is waiting for its exit.
void ReleaseOrExit(std::unique_ptr<StageManager> manager, const Status& outcome) {
  const std::jthread watchdog([&outcome](const std::stop_token& released) {
    Mutex mutex;
    MutexLock lock(mutex);
    std::condition_variable_any sleeper;
    if (sleeper.wait_for(lock, released, kExitTimeout, [&] { return released.stop_requested(); })) return;
    Log(LogLevel::kError, "{}; its stage is still busy after {} s", outcome.ok() ? "stopping" : Message(outcome),
        kExitTimeout.count());
    std::_Exit(outcome.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  });
  manager.reset();
}

}  // namespace

Status RunWorker(const WorkerOptions& options) {
  if (!options.cpus.empty()) RETURN_IF_ERROR(PinThread(options.cpus));
  ASSIGN_OR_RETURN(const kernels::cpu::Isa isa, kernels::cpu::ChooseIsa());
  proto::Hello hello{.version = std::string(proto::ClusterVersion()),
                     .node = options.node,
                     .index = options.index,
                     .pid = getpid(),
                     .memory_bytes = ProbeMachine().memory_bytes,
                     .cores = static_cast<int>(AllowedCpus().size()),
                     .instance = RandomId(),
                     .machine = options.machine,
                     .processor = std::string(isa.name)};
  auto manager = std::make_unique<StageManager>(!options.cpus.empty());
  Status outcome = Worker(options, std::move(hello), *manager).Run();
  ReleaseOrExit(std::move(manager), outcome);
  return outcome;
}

}  // namespace caravan::worker
