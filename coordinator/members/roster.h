// Every seat of a cluster, and which of them a worker that dials may take. Pure.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include "base/status.h"
#include "coordinator/members/seat.h"

namespace caravan {

// The node of that name, or else the member of the first pool that admits it.
StatusOr<NodeConfig> FindNode(const std::vector<NodeConfig>& nodes, const std::string& name);

// The node of a worker. Refuses one of another build with kFailedPrecondition.
StatusOr<NodeConfig> CheckHello(const Hello& hello, const std::vector<NodeConfig>& nodes);

// Where a worker must move to, unless it listens where its node's `address` and `ports` say.
std::optional<Relocation> RelocationFor(const Hello& hello, const NodeConfig& node);

class Roster {
 public:
  // With `grows`, an external node gets a seat for every worker that comes.
  Roster(std::vector<NodeConfig> nodes, bool grows) : nodes_(std::move(nodes)), grows_(grows) {}

  // By node and index. A seat stays where it is until Elapse drops it.
  auto seats() { return std::views::values(seats_); }
  auto seats() const { return std::views::values(seats_); }

  const Seat& at(const SeatId& id) const { return seats_.at(id); }
  Seat& at(const SeatId& id) { return seats_.at(id); }

  // The seat, which is made if need be. The cluster must have its node.
  Seat& Ensure(const SeatId& id);

  // Null if there is none.
  Seat* Find(const SeatId& id);
  Seat* Find(ConnectionId connection);

  // The seat for a worker of a known node that dialled `waited` ago, or why it gets none. If the seat is taken, its
  // holder is stale. Null while it is too early to tell whether a holder is.
  StatusOr<Seat*> SeatFor(const Hello& hello, std::chrono::milliseconds waited, const Patience& patience);

  // `seat` must be vacant. Whichever process held it before will be turned away.
  void Take(Seat& seat, ConnectionId connection, Hello hello);

  // Also drops the external seats that have long been vacant and of no use.
  void Elapse(std::chrono::milliseconds time);

  // Hello::machine of each external node's latest worker.
  const std::map<std::string, std::string>& machines() const { return machines_; }

 private:
  std::vector<Seat*> SeatsOf(const std::string& node);

  const std::vector<NodeConfig> nodes_;
  const bool grows_;
  std::map<SeatId, Seat> seats_;
  std::map<std::string, std::string> machines_;
  std::deque<uint64_t> replaced_;  // instances, the latest last
};

// More are refused, by `scale` too.
inline constexpr int kMostNodeWorkers = 1024;

}  // namespace caravan
