#include "coordinator/schedule/draft/draft_relay.h"

#include <mutex>
#include <utility>

namespace caravan {

struct DraftRelay::Outlet {
  std::mutex mutex;
  Receiver receiver;  // empty once the relay is gone
};

DraftRelay::DraftRelay(Engine& engine, Receiver receiver) : engine_(engine), outlet_(std::make_shared<Outlet>()) {
  outlet_->receiver = std::move(receiver);
}

DraftRelay::~DraftRelay() {
  for (const auto& [request, asked] : asked_) engine_.Cancel(asked);
  const std::lock_guard lock(outlet_->mutex);
  outlet_->receiver = nullptr;
}

void DraftRelay::CarryOut(std::vector<DraftOrder> orders) {
  for (DraftOrder& order : orders) {
    if (const auto earlier = asked_.extract(order.request)) engine_.Cancel(earlier.mapped());
    if (!order.ask) continue;
    const auto listener = [outlet = outlet_, request = order.request, ticket = order.ticket](const Update& update) {
      Proposal proposal{request, ticket};
      for (const ScoredToken& scored : update.tokens) proposal.tokens.push_back(scored.token);
      const std::lock_guard lock(outlet->mutex);
      if (outlet->receiver) outlet->receiver(proposal);
    };
    const StatusOr<RequestId> asked = engine_.Submit(*std::move(order.ask), listener);
    if (asked.ok()) asked_[order.request] = *asked;
  }
}

}  // namespace caravan
