#include "coordinator/schedule/draft/draft_relay.h"

#include <utility>

#include "base/mutex.h"

namespace caravan::schedule {

class DraftRelay::GuardedReceiver {
 public:
  explicit GuardedReceiver(Receiver receiver) : receiver_(std::move(receiver)) {}

  void Deliver(const Proposal& proposal) {
    const MutexLock lock(mutex_);
    if (receiver_) receiver_(proposal);
  }

  void Disconnect() {
    const MutexLock lock(mutex_);
    receiver_ = nullptr;
  }

 private:
  Mutex mutex_;
  Receiver receiver_ ABSL_GUARDED_BY(mutex_);
};

DraftRelay::DraftRelay(coordinator::Engine& engine, Receiver receiver)
    : engine_(engine), receiver_(std::make_shared<GuardedReceiver>(std::move(receiver))) {}

DraftRelay::~DraftRelay() {
  for (const auto& [request, draft_request] : draft_requests_) engine_.Cancel(draft_request);
  receiver_->Disconnect();
}

void DraftRelay::CarryOut(std::vector<DraftOrder> orders) {
  for (DraftOrder& order : orders) {
    if (const auto previous = draft_requests_.extract(order.request)) engine_.Cancel(previous.mapped());
    if (!order.replacement) continue;
    const auto listener = [receiver = receiver_, request = order.request,
                           id = order.order_id](const coordinator::Update& update) {
      Proposal proposal{request, id};
      for (const ScoredToken& scored : update.tokens) proposal.tokens.push_back(scored.token);
      receiver->Deliver(proposal);
    };
    const StatusOr<coordinator::RequestId> submitted = engine_.Submit(*std::move(order.replacement), listener);
    if (submitted.ok()) draft_requests_[order.request] = *submitted;
  }
}

}  // namespace caravan::schedule
