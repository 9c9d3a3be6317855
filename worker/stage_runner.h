#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "base/status.h"
#include "model/memory/nccl_footprint.h"
#include "proto/messages.h"
#include "worker/inbox.h"
#include "worker/link.h"
#include "worker/nccl/offers.h"

namespace caravan {

class Exchange;
struct Membership;
class Stage;
namespace nccl {
class Routes;
}

// What a stage works with during one epoch.
struct Shift {
  // Whose port the runner alone attends, and through which it sends a LinkReport and the answers to its tasks.
  std::shared_ptr<const Membership> membership;
  std::shared_ptr<Inbox> inbox;  // closing it ends the shift
  std::optional<Meeting> group;
  std::unique_ptr<StreamLink> next;  // null but for the leader of a stage before the last
  NcclRoutes nccl;
  std::shared_ptr<const nccl::Offers> offers;
};

// Loads a stage and runs its steps, on another thread than the one that serves the network. Thread-safe.
class StageRunner {
 public:
  explicit StageRunner(LoadOrder order) : order_(std::move(order)) {}

  // Returns, with the stage released, if the load fails or on `stop`. That cancels a load and every wait, and lets a
  // step that is computing finish.
  void Run(const std::stop_token& stop);

  // Calls `tell` with the outcome of the load, now or when it ends, in place of any that still waits for it.
  void WhenLoaded(std::function<void(const Status&)> tell);

  // It starts once the shift before it has ended.
  void Begin(Shift shift);

  // What the runner knows of a heartbeat.
  Heartbeat Progress() const;

  // Nothing while it loads.
  std::optional<Status> outcome() const;

 private:
  Status LoadAndServe(const std::stop_token& stop);
  void EndLoad(const Status& outcome);
  Status Serve(Stage& stage, const Shift& shift, const nccl::Sizes& sizes, std::unique_ptr<Exchange>& exchange,
               std::unique_ptr<nccl::Routes>& routes);
  Status RunStep(Stage& stage, const Shift& shift, Exchange* exchange, nccl::Routes& routes, Transit transit);
  void NoteStep();
  void NoteIdle(const Stage& stage);

  LoadOrder order_;       // these two are the thread's alone
  bool spoiled_ = false;  // a step of this shift has failed

  mutable std::mutex mutex_;
  std::condition_variable_any begun_;
  std::optional<Shift> next_shift_;
  Heartbeat progress_{.working = true};
  std::optional<Status> outcome_;
  std::function<void(const Status&)> tell_;
  int64_t faults_at_load_ = 0;
};

}  // namespace caravan
