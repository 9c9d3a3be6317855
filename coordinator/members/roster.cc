#include "coordinator/members/roster.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace caravan {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::minutes kVacancyKept{10};
constexpr size_t kReplacedKept = 1024;

}  // namespace

StatusOr<NodeConfig> FindNode(const std::vector<NodeConfig>& nodes, const std::string& name) {
  std::vector<std::string_view> names;
  for (const NodeConfig& node : nodes) {
    if (!node.IsPool() && node.name == name) return node;
    names.push_back(node.name);
  }
  const auto pool = std::ranges::find_if(nodes, [&](const NodeConfig& node) { return node.Admits(name); });
  if (pool != nodes.end()) return pool->Member(name);
  return Invalid("the cluster has no node {:?}; give one of: {}", name, fmt::join(names, ", "));
}

StatusOr<NodeConfig> CheckHello(const Hello& hello, const std::vector<NodeConfig>& nodes) {
  if (hello.version == ClusterVersion()) return FindNode(nodes, hello.node);
  return Error(StatusCode::kFailedPrecondition,
               "the worker is caravan {} and the coordinator is {}; install the same build on every node",
               hello.version, ClusterVersion());
}

std::optional<Relocation> RelocationFor(const Hello& hello, const NodeConfig& node) {
  const auto allowed = [&](int port) {
    return node.ports.IsAny() || (port >= node.ports.first && port <= node.ports.last);
  };
  const bool in_place = (node.address.empty() || node.address == hello.address.host) && allowed(hello.address.port) &&
                        allowed(hello.group.network.port);
  return in_place ? std::nullopt : std::optional(Relocation{node.address, node.ports});
}

Seat& Roster::Ensure(const SeatId& id) {
  if (Seat* seat = Find(id)) return *seat;
  StatusOr<NodeConfig> node = FindNode(nodes_, id.node);
  CARAVAN_CHECK(node.ok());
  const bool pooled = std::ranges::count(nodes_, id.node, &NodeConfig::name) == 0;
  return seats_[id] = Seat{.id = id, .node = *std::move(node), .pooled = pooled};
}

Seat* Roster::Find(const SeatId& id) {
  const auto found = seats_.find(id);
  return found == seats_.end() ? nullptr : &found->second;
}

Seat* Roster::Find(ConnectionId connection) {
  for (Seat& seat : seats()) {
    if (seat.IsTaken() && seat.holder.connection == connection) return &seat;
  }
  return nullptr;
}

std::vector<Seat*> Roster::SeatsOf(const std::string& node) {
  std::vector<Seat*> own;
  for (Seat& seat : seats()) {
    if (seat.id.node == node) own.push_back(&seat);
  }
  return own;
}

StatusOr<Seat*> Roster::SeatFor(const Hello& hello, milliseconds waited, const Patience& patience) {
  std::vector<Seat*> choice = SeatsOf(hello.node);
  for (Seat* seat : choice) {
    if (hello.instance != 0 && seat->instance == hello.instance) return seat;
  }
  if (std::ranges::count(replaced_, hello.instance) > 0) {
    return Invalid("another worker of node {} has taken this one's place while it was out of reach", hello.node);
  }
  ASSIGN_OR_RETURN(const NodeConfig node, FindNode(nodes_, hello.node));
  const bool grows = grows_ && node.launch == Launch::kExternal;
  const int count = grows ? kMostNodeWorkers : static_cast<int>(choice.size());
  const auto seat_at = [&](int index) {
    return grows && index >= 0 && index < count ? &Ensure({hello.node, index}) : Find(SeatId{hello.node, index});
  };

  if (hello.index) {
    choice = {seat_at(*hello.index)};
    if (choice.front() == nullptr) {
      return Invalid("node {} has no worker {}; give --index from 0 to {}", hello.node, *hello.index, count - 1);
    }
  } else if (Seat* own = hello.holding ? seat_at(hello.holding->index) : nullptr; own != nullptr && !own->IsTaken()) {
    return own;
  }
  std::ranges::stable_partition(choice, &Seat::needed);
  if (const auto vacant = std::ranges::find_if_not(choice, &Seat::IsTaken); vacant != choice.end()) return *vacant;

  bool undecided = false;
  for (Seat* seat : choice) {
    if (seat->holder.silent > patience.displace) return seat;
    // A heartbeat may have been on its way when the holder ended.
    undecided = undecided || seat->holder.silent + kHeartbeatPeriod >= waited;
  }
  if (undecided) return nullptr;
  for (int index = 0; grows && !hello.index && index < count; ++index) {
    if (Find(SeatId{hello.node, index}) == nullptr) return seat_at(index);
  }
  if (choice.empty()) return Invalid("node {} has no workers; give it some with `caravan scale`", hello.node);
  return Invalid("{} has already joined, as process {}; stop that one first, or {}", choice.back()->Title(),
                 choice.back()->holder.hello.pid, grows ? "give another --index" : "raise the node's `workers`");
}

void Roster::Take(Seat& seat, ConnectionId connection, Hello hello) {
  CARAVAN_CHECK(!seat.IsTaken());
  if (const uint64_t last = std::exchange(seat.instance, hello.instance); last != hello.instance) {
    if (last != 0) replaced_.push_back(last);
    if (replaced_.size() > kReplacedKept) replaced_.pop_front();
    seat.wanted = seat.wanted || seat.IsExternal();
  }
  if (seat.IsExternal()) {
    // A report that is made beside running workers shows their GPUs as full.
    std::string& machine = machines_[seat.id.node];
    const bool is_alone = std::ranges::none_of(SeatsOf(seat.id.node), &Seat::IsTaken);
    if (machine.empty() || (is_alone && !hello.machine.empty())) machine = hello.machine;
  }
  const uint64_t digest = hello.holding ? hello.holding->digest : 0;
  seat.holder = {.state = MemberState::kIdle, .connection = connection, .hello = std::move(hello), .digest = digest};
}

void Roster::Elapse(milliseconds time) {
  for (Seat& seat : seats()) seat.Elapse(time);
  const size_t dropped = std::erase_if(seats_, [](const auto& entry) {
    const Seat& seat = entry.second;
    return seat.IsExternal() && !seat.IsTaken() && !seat.needed && seat.absent > kVacancyKept;
  });
  if (dropped > 0) std::erase_if(machines_, [&](const auto& entry) { return SeatsOf(entry.first).empty(); });
}

}  // namespace caravan
