// Keeps a transport's links alive while a crew plans, which takes longer the larger the model and the cluster are.
#pragma once

#include <chrono>
#include <deque>
#include <optional>

#include "coordinator/members/crew.h"
#include "proto/transport/transport.h"

namespace caravan {

// Stands for the crew, and for the transport's Next. Both are for one thread at a time, and must outlive it.
class AttendedCrew final : public Crew {
 public:
  AttendedCrew(Crew* crew, Transport& transport) : crew_(crew), transport_(transport) {}

  // Null if there is no crew.
  Crew* get() { return crew_ == nullptr ? nullptr : this; }

  // Begins with the events that came while plans were made. A Wake of that time is not kept.
  std::optional<Transport::Event> Next(std::chrono::steady_clock::time_point deadline);

  StatusOr<Plan> PlanFor(const Muster& muster, const Plan* current, const LinkSpeed* links) override;
  Status Start(const NodeConfig& node, int index) override { return crew_->Start(node, index); }
  void Kill(const std::string& node, int index) override { crew_->Kill(node, index); }
  std::vector<Ending> TakeEndings() override { return crew_->TakeEndings(); }

 private:
  Crew* const crew_;
  Transport& transport_;
  std::deque<Transport::Event> postponed_;
};

}  // namespace caravan
