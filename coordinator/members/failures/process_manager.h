// Has the launcher run one process for each worker that is desired or assigned, and none for the others. External
// workers are left alone, and so are all workers if there is no launcher.
#pragma once

#include <chrono>
#include <map>
#include <vector>

#include "base/status.h"
#include "coordinator/members/launcher.h"
#include "coordinator/members/timeouts.h"
#include "coordinator/members/workers/worker_registry.h"
#include "proto/transport/transport.h"

namespace caravan::coordinator {

// A process that has exited without being told to, or that could not be started.
struct WorkerExit {
  WorkerRecord* worker = nullptr;
  Status reason;
  bool already_dropped = false;  // its connection closed first, and the failure was counted then
};

class ProcessManager {
 public:
  ProcessManager(const Timeouts& timeouts, Launcher* launcher, proto::Transport& transport, WorkerRegistry& registry)
      : timeouts_(timeouts), launcher_(launcher), transport_(transport), registry_(registry) {}

  bool Manages(const WorkerRecord& worker) const { return launcher_ != nullptr && !worker.IsExternal(); }

  // Whether a process has been started for the worker, and is not known to be exiting.
  bool IsRunning(const WorkerRecord& worker) const;

  void Elapse(std::chrono::milliseconds time);

  // Starts the missing processes whose back-off is over, and returns those that could not be started.
  std::vector<WorkerExit> StartMissing();

  // Returns the exits that the launcher reports. It also kills the processes that are overdue to join or to exit.
  std::vector<WorkerExit> CollectExits();

  // Gives a running process whose connection has closed a moment to exit, since its own error explains the most.
  void AwaitExit(const WorkerRecord& worker);

  void Kill(const WorkerRecord& worker);

  // Dismisses the workers that are neither desired nor assigned. Returns whether all their processes are gone.
  bool RetireUnneeded();

 private:
  enum class State {
    kRunning,
    kExiting,   // its connection has closed
    kRetiring,  // it has been dismissed
  };

  struct Child {
    State state = State::kRunning;
    std::chrono::milliseconds waited{0};  // for it to join or to exit
  };

  bool IsIn(const WorkerRecord& worker, State state) const;

  const Timeouts& timeouts_;
  Launcher* const launcher_;
  proto::Transport& transport_;
  WorkerRegistry& registry_;

  std::map<WorkerId, Child> children_;
};

}  // namespace caravan::coordinator
