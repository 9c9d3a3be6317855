#include "coordinator/members/orders.h"

#include <algorithm>
#include <vector>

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

// A pool's members each have a `host` of their own, so only their addresses tell.
bool ShareMachine(const Seat& a, const Seat& b) {
  return a.node.host == b.node.host ||
         (a.IsTaken() && b.IsTaken() && a.holder.hello.address.host == b.holder.hello.address.host);
}

// The seats of `lineup` that are on the machine of `seat`.
std::vector<const Seat*> Neighbours(const Roster& roster, const Lineup& lineup, const Seat& seat) {
  std::vector<const Seat*> neighbours;
  for (const SeatId& id : lineup.seats) {
    if (ShareMachine(roster.at(id), seat)) neighbours.push_back(&roster.at(id));
  }
  return neighbours;
}

// Whether a worker that `current` has no part for can load its part of `next` while `current` serves.
bool MayLoadEarly(const Roster& roster, const Seat& seat, const Lineup& current, const Lineup& next) {
  if (!next.Has(seat.id) || current.Has(seat.id)) return false;
  const std::vector<const Seat*> neighbours = Neighbours(roster, current, seat);
  if (neighbours.empty()) return true;

  // A node that states no memory has taken all that the machine had to spare, and so has a worker of its GPU.
  const auto takes_all = [](const Seat* other) { return !other->node.memory_bytes; };
  if (takes_all(&seat) || std::ranges::any_of(neighbours, takes_all)) return false;
  int64_t bytes = 0;
  for (const Lineup* lineup : {&current, &next}) {
    for (size_t i = 0; i < lineup->seats.size(); ++i) {
      if (lineup->seats[i].node != seat.id.node || (lineup == &next && current.Has(lineup->seats[i]))) continue;
      if (lineup->plan.workers[i].gpu_bytes > 0) return false;
      bytes += lineup->plan.workers[i].planned_bytes;
    }
  }
  return bytes <= seat.node.memory_bytes;
}

// The plan whose part the seat is to hold now, if any.
const Lineup* LineupFor(const Roster& roster, const Seat& seat, const Lineup& current, const Lineup* next) {
  if (current.Has(seat.id)) return &current;
  return next != nullptr && MayLoadEarly(roster, seat, current, *next) ? next : nullptr;
}

}  // namespace

bool IsPrepared(const Roster& roster, const Lineup& current, const Lineup& next) {
  return std::ranges::all_of(next.seats, [&](const SeatId& id) {
    const Holder& holder = roster.at(id).holder;
    const uint64_t digest = next.DigestFor(id);
    if (MayLoadEarly(roster, roster.at(id), current, next))
      return holder.digest == digest && holder.state == MemberState::kLoaded;
    return holder.digest == digest || (holder.fetch_digest == digest && holder.fetch_ticket == 0);
  });
}

void Orders::Pursue(const Lineup& current, const Lineup* next) {
  std::vector<const Seat*> releasing;
  for (Seat& seat : roster_.seats()) {
    Holder& holder = seat.holder;
    const Lineup* lineup = LineupFor(roster_, seat, current, next);
    // One that has a machine to itself keeps what it has for as long as a plan may come back to it.
    const bool may_keep = lineup != nullptr
                              ? holder.digest == lineup->DigestFor(seat.id)
                              : (seat.wanted || seat.needed) && Neighbours(roster_, current, seat).empty();
    if (holder.digest != 0 && !may_keep) Unload(holder);
    if (holder.state == MemberState::kReleasing) releasing.push_back(&seat);
  }
  for (Seat& seat : roster_.seats()) {
    Holder& holder = seat.holder;
    if (!seat.IsTaken()) continue;
    const Lineup* lineup = LineupFor(roster_, seat, current, next);
    const bool crowded = std::ranges::any_of(releasing, [&](const Seat* other) { return ShareMachine(*other, seat); });
    if (lineup != nullptr && holder.state == MemberState::kIdle && (holder.digest != 0 || !crowded))
      Load(seat, *lineup);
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
  holder.state = MemberState::kReleasing;
  holder.digest = holder.tenure = holder.fetch_digest = holder.fetch_ticket = 0;
  holder.ticket = ++tickets_;
  transport_.Send(holder.connection, Release{holder.ticket});
}

void Orders::Load(Seat& seat, const Lineup& lineup) {
  WarnIfShort(seat, lineup.plan.workers[lineup.PlaceOf(seat.id).value()]);
  LoadOrder order = OrderFor(lineup, seat.id);
  seat.holder.state = MemberState::kLoading;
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
