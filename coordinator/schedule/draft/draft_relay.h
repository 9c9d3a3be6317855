// Carries a scheduler's draft orders to the engine that serves the draft model, and the answers back.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "coordinator/engine.h"
#include "coordinator/schedule/commands.h"

namespace caravan {

// One thread uses it. A draft model that fails or refuses only proposes nothing.
class DraftRelay {
 public:
  // Called on the engine's thread, and never once the relay is destroyed.
  using Receiver = std::function<void(const Proposal&)>;

  // `engine` must outlive the relay.
  DraftRelay(Engine& engine, Receiver receiver);
  DraftRelay(const DraftRelay&) = delete;
  DraftRelay& operator=(const DraftRelay&) = delete;
  ~DraftRelay();  // waits for a receiver that is running, so hold no lock that it takes

  void CarryOut(std::vector<DraftOrder> orders);

 private:
  struct Outlet;

  Engine& engine_;
  std::shared_ptr<Outlet> outlet_;
  std::map<RequestId, RequestId> asked_;  // the engine's request for each of the scheduler's
};

}  // namespace caravan
