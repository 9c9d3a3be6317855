#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>

#include "base/status.h"
#include "proto/messages.h"
#include "worker/link.h"

namespace caravan {

// The thread that loads a stage and runs its steps, so that the network is served meanwhile. Thread-safe. Destroying it
// cancels a load, and waits for the step that is running.
class StageRunner {
 public:
  // Sends to the coordinator. It is called on the runner's thread, with a LoadReport and then with any StepReports.
  using Reporter = std::function<void(PeerMessage)>;

  StageRunner(LoadOrder order, Reporter report);

  // Forgets the steps that wait. Later ones go on to `next`, which is null for the last stage.
  void BeginEpoch(Epoch epoch, std::shared_ptr<Link> next);

  // Drops a step of any other epoch.
  void Enqueue(Transit transit);

  // All but `resident_bytes`.
  Heartbeat Progress() const;

  // Why the stage could not be loaded, if so.
  Status failure() const;

 private:
  Status LoadAndServe(const std::stop_token& stop);

  LoadOrder order_;  // the thread's alone
  const Reporter report_;

  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Transit> inbox_;  // no longer than the scheduler's limit on steps in flight
  Epoch epoch_ = 0;
  std::shared_ptr<Link> next_;
  Heartbeat progress_{.working = true};
  Status failure_;

  std::jthread thread_;
};

}  // namespace caravan
