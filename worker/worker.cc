#include "worker/worker.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "base/files/file.h"
#include "base/log.h"
#include "base/system/interrupt.h"
#include "base/system/machine.h"
#include "kernels/cpu/isa.h"
#include "worker/session.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// For a step to end and the stage to save what it must, once the worker is to exit.
constexpr std::chrono::seconds kTimeToExit{30};

// Tells a probe that the worker's loop turns, and what it does.
class HealthFile {
 public:
  explicit HealthFile(std::filesystem::path path) : path_(std::move(path)) {}
  HealthFile(const HealthFile&) = delete;
  HealthFile& operator=(const HealthFile&) = delete;
  ~HealthFile() {
    std::error_code ignored;
    if (written_) std::filesystem::remove(path_, ignored);
  }

  // In place, so that a reader never finds it absent or empty.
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

// Joins one coordinator after another.
class Worker {
 public:
  Worker(const WorkerOptions& options, Hello hello, StageHolder& holder)
      : given_(options), options_(options), hello_(std::move(hello)), holder_(holder), health_(options.health_file) {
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
      if (const auto* dismissal = std::get_if<Dismissal>(&end)) {
        return holder_.failure().ok() ? dismissal->status : holder_.failure();
      }
      if (const auto* relocation = std::get_if<Relocation>(&end)) {
        RETURN_IF_ERROR(Move(*relocation));
        continue;
      }
      RETURN_IF_ERROR(holder_.failure());
      const Status loss = At("lost the coordinator", std::get<Transport::Closed>(end).reason);
      if (!options_.external) return loss;
      Log(LogLevel::kWarning, "{}", Message(loss));
      std::this_thread::sleep_for(kHeartbeatPeriod);  // one that hangs up at once is not to be hammered
    }
  }

 private:
  int Signal() const { return interrupt_ ? interrupt_->signal() : 0; }

  Session::End Serve(std::shared_ptr<Membership> membership) {
    Session session(std::move(membership), holder_, hello_);
    for (std::optional<Clock::time_point> leave_by;;) {
      health_.Write(session.Health()).IgnoreError();
      if (std::optional<Session::End> end = session.Beat()) return *std::move(end);
      if (Signal() == 0) continue;
      if (!leave_by) {
        if (Signal() != SIGTERM || !session.AskToLeave()) return Dismissal{};
        Log(LogLevel::kInfo, "leaving once the cluster can do without it; a second signal ends it at once");
        leave_by = Clock::now() + options_.leave_timeout;
      }
      if (Signal() != SIGTERM || Clock::now() >= *leave_by) return Dismissal{};
    }
  }

  Status Move(const Relocation& to) {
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
  WorkerOptions options_;  // with what the cluster file adds
  const Hello hello_;
  StageHolder& holder_;
  HealthFile health_;
  std::optional<Interrupt> interrupt_;
};

// A step that hangs cannot be cancelled, and whoever restarts the worker waits for its exit.
void ReleaseOrExit(std::unique_ptr<StageHolder> holder, const Status& outcome) {
  const std::jthread watchdog([&outcome](const std::stop_token& released) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    if (sleeper.wait_for(lock, released, kTimeToExit, [&] { return released.stop_requested(); })) return;
    Log(LogLevel::kError, "{}; its stage is still busy after {} s", outcome.ok() ? "stopping" : Message(outcome),
        kTimeToExit.count());
    std::_Exit(outcome.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
  });
  holder.reset();
}

}  // namespace

Status RunWorker(const WorkerOptions& options) {
  if (!options.cpus.empty()) RETURN_IF_ERROR(PinThread(options.cpus));
  ASSIGN_OR_RETURN(const cpu::Isa isa, cpu::ChooseIsa());
  Hello hello{.version = std::string(ClusterVersion()),
              .node = options.node,
              .index = options.index,
              .pid = getpid(),
              .memory_bytes = ProbeMachine().memory_bytes,
              .cores = static_cast<int>(AllowedCpus().size()),
              .instance = NewIdentity(),
              .machine = options.machine,
              .processor = std::string(isa.name)};
  auto holder = std::make_unique<StageHolder>(!options.cpus.empty());
  Status outcome = Worker(options, std::move(hello), *holder).Run();
  ReleaseOrExit(std::move(holder), outcome);
  return outcome;
}

}  // namespace caravan
