#include "coordinator/members/attended_crew.h"

#include <thread>
#include <utility>

namespace caravan {

std::optional<Transport::Event> AttendedCrew::Next(std::chrono::steady_clock::time_point deadline) {
  if (postponed_.empty()) return transport_.Next(deadline);
  Transport::Event event = std::move(postponed_.front());
  postponed_.pop_front();
  return event;
}

StatusOr<Plan> AttendedCrew::PlanFor(const Muster& muster, const Plan* current, const LinkSpeed* links) {
  const std::jthread attendant([this](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { transport_.Wake(); });
    while (!stop.stop_requested()) {
      std::optional<Transport::Event> event = transport_.Next(std::chrono::steady_clock::now() + kHeartbeatPeriod);
      if (event) postponed_.push_back(*std::move(event));
    }
  });
  return crew_->PlanFor(muster, current, links);
}

}  // namespace caravan
