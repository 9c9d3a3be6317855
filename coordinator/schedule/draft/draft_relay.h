// Passes the scheduler's DraftOrders to the engine that serves the draft model, and passes its tokens back.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/commands.h"

namespace caravan::schedule {

// Not thread-safe. If the draft model fails or refuses a request, the only effect is that no drafts come.
class DraftRelay {
 public:
  // Called on the draft engine's thread, and never after the relay has been destroyed.
  using Receiver = std::function<void(const Proposal&)>;

  // `engine` must outlive the relay.
  DraftRelay(coordinator::Engine& engine, Receiver receiver);
  DraftRelay(const DraftRelay&) = delete;
  DraftRelay& operator=(const DraftRelay&) = delete;

  // Waits for a running call of the receiver, so the caller must not hold a lock that the receiver takes.
  ~DraftRelay();

  void CarryOut(std::vector<DraftOrder> orders);

 private:
  class GuardedReceiver;

  coordinator::Engine& engine_;
  std::shared_ptr<GuardedReceiver> receiver_;  // shared with the listeners, which may outlive the relay
  std::map<coordinator::RequestId, coordinator::RequestId>
      draft_requests_;  // from the scheduler's request id to the draft engine's
};

}  // namespace caravan::schedule
