// Brings what the workers hold in line with a plan, without any machine's holding two plans' worth at once.
#pragma once

#include <cstdint>
#include <optional>

#include "coordinator/deployment.h"
#include "coordinator/members/lineup.h"
#include "proto/transport/transport.h"

namespace caravan {

// Whether every worker of `next` has its files, and those that may load early have loaded.
bool IsPrepared(const Roster& roster, const Lineup& current, const Lineup& next);

// The references must outlive it.
class Orders {
 public:
  Orders(Transport& transport, const Deployment& deployment, Roster& roster)
      : transport_(transport), deployment_(deployment), roster_(roster) {}

  // Sends whatever orders are due for `current`, and for the preparation of `next` if that is not null. It may be
  // called at any time, and as often as suits.
  void Pursue(const Lineup& current, const Lineup* next);

 private:
  LoadOrder OrderFor(const Lineup& lineup, const SeatId& id);
  void Unload(Holder& holder);
  void Load(Seat& seat, const Lineup& lineup);
  void Fetch(Seat& seat, const Lineup& lineup);

  Transport& transport_;
  const Deployment& deployment_;
  Roster& roster_;
  uint64_t tickets_ = 0;
};

}  // namespace caravan
