#include "coordinator/members/orders.h"

#include <algorithm>
#include <set>
#include <string>

#include "base/log.h"
#include "base/size.h"

namespace caravan {
namespace {

void WarnIfShort(const Seat& seat, const PlannedWorker& planned) {
  const Hello& hello = seat.holder.hello;
  if (hello.memory_bytes < planned.planned_bytes) {
    Log(LogLevel::kWarning, "{} is planned to hold {}, but its machine has {}; lower the node's `memory`", seat.Title(),
        FormatBytes(planned.planned_bytes), FormatBytes(hello.memory_bytes));
  }
  if (hello.cores < planned.spec.threads) {
    Log(LogLevel::kWarning, "{} runs {} threads on {} CPUs; lower the node's `threads`", seat.Title(),
        planned.spec.threads, hello.cores);
  }
}

// The plan whose part the seat is to hold now, if any.
const Lineup* LineupFor(const SeatId& id, const Lineup& current, const Lineup* next) {
  if (current.Has(id)) return &current;
  return next != nullptr && MayLoadEarly(id, current, *next) ? next : nullptr;
}

}  // namespace

bool MayLoadEarly(const SeatId& id, const Lineup& current, const Lineup& next) {
  const std::optional<size_t> place = next.PlaceOf(id);
  if (!place || current.Has(id)) return false;
  const NodeConfig& node = NodeOf(next.muster.config, next.plan.workers[*place]);
  if (!current.UsesMachineOf(node)) return true;

  // A node that states no memory has taken all that the machine had to spare, and so has a worker of its GPU.
  const auto takes_all = [&](const NodeConfig& other) { return other.host == node.host && !other.memory_bytes; };
  if (takes_all(node) || std::ranges::any_of(current.muster.config.nodes, takes_all)) return false;
  int64_t bytes = 0;
  for (const Lineup* lineup : {&current, &next}) {
    for (size_t i = 0; i < lineup->seats.size(); ++i) {
      if (lineup->seats[i].node != id.node || (lineup == &next && current.Has(lineup->seats[i]))) continue;
      if (lineup->plan.workers[i].gpu_bytes > 0) return false;
      bytes += lineup->plan.workers[i].planned_bytes;
    }
  }
  return bytes <= node.memory_bytes;
}

bool IsPrepared(const Roster& roster, const Lineup& current, const Lineup& next) {
  return std::ranges::all_of(next.seats, [&](const SeatId& id) {
    const Holder& holder = roster.at(id).holder;
    const uint64_t digest = next.DigestFor(id);
    if (MayLoadEarly(id, current, next)) return holder.digest == digest && holder.phase == Phase::kLoaded;
    return holder.digest == digest || (holder.fetch_digest == digest && holder.fetch_ticket == 0);
  });
}

void Orders::Pursue(const Lineup& current, const Lineup* next) {
  std::set<std::string> crowded;  // the hosts on which a worker has yet to release
  for (Seat& seat : roster_.seats()) {
    Holder& holder = seat.holder;
    const Lineup* lineup = LineupFor(seat.id, current, next);
    // One that has a machine to itself keeps what it has for as long as a plan may come back to it.
    const bool may_keep = lineup != nullptr ? holder.digest == lineup->DigestFor(seat.id)
                                            : (seat.wanted || seat.needed) && !current.UsesMachineOf(seat.node);
    if (holder.digest != 0 && !may_keep) Unload(holder);
    if (holder.phase == Phase::kReleasing) crowded.insert(seat.node.host);
  }
  for (Seat& seat : roster_.seats()) {
    Holder& holder = seat.holder;
    if (!seat.IsTaken()) continue;
    const Lineup* lineup = LineupFor(seat.id, current, next);
    if (lineup != nullptr && holder.phase == Phase::kIdle &&
        (holder.digest != 0 || !crowded.contains(seat.node.host))) {
      Load(seat, *lineup);
    }
    const uint64_t coming = next == nullptr || lineup == next ? 0 : next->DigestFor(seat.id);
    if (coming != 0) {
      if (coming != holder.digest && coming != holder.fetch_digest) Fetch(seat, *next);
    } else if (holder.fetch_ticket != 0 && lineup == nullptr) {
      Unload(holder);  // these two end a download that has lost its purpose
    } else if (holder.fetch_ticket != 0 && holder.fetch_digest != lineup->DigestFor(seat.id)) {
      Fetch(seat, *lineup);
    }
  }
}

LoadOrder Orders::OrderFor(const Lineup& lineup, const SeatId& id) {
  LoadOrder order = deployment_.OrderFor(lineup.muster.config, lineup.plan.workers[lineup.PlaceOf(id).value()]);
  order.headers = deployment_.headers;
  order.ticket = ++tickets_;
  return order;
}

void Orders::Unload(Holder& holder) {
  holder.phase = Phase::kReleasing;
  holder.digest = holder.tenure = holder.fetch_digest = holder.fetch_ticket = 0;
  holder.ticket = ++tickets_;
  transport_.Send(holder.connection, Release{holder.ticket});
}

void Orders::Load(Seat& seat, const Lineup& lineup) {
  WarnIfShort(seat, lineup.plan.workers[lineup.PlaceOf(seat.id).value()]);
  LoadOrder order = OrderFor(lineup, seat.id);
  seat.holder.phase = Phase::kLoading;
  seat.holder.digest = order.digest;
  seat.holder.ticket = order.ticket;
  transport_.Send(seat.holder.connection, std::move(order));
}

void Orders::Fetch(Seat& seat, const Lineup& lineup) {
  LoadOrder order = OrderFor(lineup, seat.id);
  seat.holder.fetch_digest = order.digest;
  seat.holder.fetch_ticket = order.ticket;
  transport_.Send(seat.holder.connection, FetchOrder{std::move(order)});
}

}  // namespace caravan
