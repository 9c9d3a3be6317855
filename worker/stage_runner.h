#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include "base/status.h"
#include "proto/messages.h"
#include "worker/inbox.h"
#include "worker/link.h"

namespace caravan {

class Exchange;
class GroupPort;
class Stage;

// What a stage works with during one epoch.
struct Shift {
  std::shared_ptr<Inbox> inbox;  // closing it ends the shift
  std::optional<Meeting> group;
  std::unique_ptr<Link> next;  // null but for the leader of a stage before the last
};

// The thread that loads a stage and runs its steps, so that the network is served meanwhile. Thread-safe. Destroying it
// cancels a load and every wait, and lets a step that is computing finish.
class StageRunner {
 public:
  // Sends to the coordinator. It is called on the runner's thread: with a LoadReport, and then in each shift with a
  // LinkReport and the answers to its tasks.
  using Reporter = std::function<void(PeerMessage)>;

  // `port` must outlive the runner, and is the runner's alone to attend.
  StageRunner(LoadOrder order, GroupPort& port, Reporter report);

  // It starts once the shift before it has ended.
  void Begin(Shift shift);

  // What the runner knows of a heartbeat.
  Heartbeat Progress() const;

  // Why the stage could not be loaded, if so.
  Status failure() const;

 private:
  Status LoadAndServe(const std::stop_token& stop);
  Status Serve(Stage& stage, const Shift& shift, std::unique_ptr<Exchange>& exchange);
  Status RunStep(Stage& stage, const Shift& shift, Exchange* exchange, Transit transit);
  void NoteIdle(const Stage& stage);

  LoadOrder order_;               // these two are the thread's alone
  std::optional<Epoch> spoiled_;  // the latest in which a step failed
  GroupPort& port_;
  const Reporter report_;

  mutable std::mutex mutex_;
  std::condition_variable_any begun_;
  std::optional<Shift> next_shift_;
  Heartbeat progress_{.working = true};
  Status failure_;

  std::jthread thread_;
};

}  // namespace caravan
