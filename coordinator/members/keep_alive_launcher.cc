#include "coordinator/members/keep_alive_launcher.h"

#include <thread>
#include <utility>

namespace caravan {

std::optional<Transport::Event> KeepAliveLauncher::Next(std::chrono::steady_clock::time_point deadline) {
  if (postponed_.empty()) return transport_.Next(deadline);
  Transport::Event event = std::move(postponed_.front());
  postponed_.pop_front();
  return event;
}

StatusOr<Plan> KeepAliveLauncher::PlanFor(const NodeInventory& inventory, const Plan* current, const LinkSpeed* links) {
  const std::jthread poller([this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { transport_.Wake(); });
    while (!stop.stop_requested()) {
      std::optional<Transport::Event> event = transport_.Next(std::chrono::steady_clock::now() + kHeartbeatPeriod);
      if (event) postponed_.push_back(*std::move(event));
    }
  });
  return launcher_->PlanFor(inventory, current, links);
}

}  // namespace caravan
