#include "coordinator/members/keep_alive_launcher.h"

#include <thread>
#include <utility>

namespace caravan::coordinator {

std::optional<proto::Transport::Event> KeepAliveLauncher::Next(std::chrono::steady_clock::time_point deadline) {
  if (postponed_.empty()) return transport_.Next(deadline);
  proto::Transport::Event event = std::move(postponed_.front());
  postponed_.pop_front();
  return event;
}

StatusOr<plan::Plan> KeepAliveLauncher::PlanFor(const NodeInventory& inventory, const plan::Plan* current,
                                                const LinkSpeed* links) {
  const std::jthread poller([this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { transport_.Wake(); });
    while (!stop.stop_requested()) {
      std::optional<proto::Transport::Event> event =
          transport_.Next(std::chrono::steady_clock::now() + proto::kHeartbeatPeriod);
      if (event) postponed_.push_back(*std::move(event));
    }
  });
  return launcher_->PlanFor(inventory, current, links);
}

}  // namespace caravan::coordinator
