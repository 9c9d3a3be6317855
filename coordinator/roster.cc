#include "coordinator/roster.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

namespace caravan {
namespace {

double Seconds(std::chrono::milliseconds time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

Status CheckHello(const Hello& hello, const std::vector<std::string>& nodes) {
  if (hello.version != ClusterVersion()) {
    return Invalid("this worker is caravan {} and the coordinator is {}; install the same build on every node",
                   hello.version, ClusterVersion());
  }
  RETURN_IF_ERROR(RequireLoopback(hello.address));
  if (std::ranges::count(nodes, hello.node) > 0) return OkStatus();
  return Invalid("the cluster has no node \"{}\"; give --node one of: {}", hello.node, absl::StrJoin(nodes, ", "));
}

std::string Seat::Title() const { return fmt::format("worker {} on node {}", planned_.name, planned_.node); }

Status Seat::Blame(std::string_view what) const {
  constexpr std::array kDoing{
      "joining", "measuring the links", "loading", "waiting for the other workers", "linking to the other workers",
      "serving"};
  return Error(StatusCode::kUnavailable, "{}, while {}: {}", Title(), kDoing.at(static_cast<size_t>(phase())), what);
}

double Seat::LoadedShare() const {
  if (phase() > Phase::kLoading) return 1;
  const auto total = static_cast<double>(std::max<int64_t>(planned_.weight_bytes, 1));
  return std::clamp(static_cast<double>(heartbeat().loaded_bytes) / total, 0.0, 1.0);
}

void Seat::Take(ConnectionId connection, Hello hello) {
  holder_ = {.phase = Phase::kLoading, .connection = connection, .hello = std::move(hello)};
}

void Seat::Enter(Phase phase) {
  holder_.phase = phase;
  holder_.in_phase = {};
}

void Seat::Hear(const Heartbeat& heartbeat) {
  const Heartbeat last = std::exchange(holder_.heartbeat, heartbeat);
  holder_.silent = {};
  if (!heartbeat.working || heartbeat.loaded_bytes != last.loaded_bytes || heartbeat.steps != last.steps) {
    holder_.stalled = {};
  }
}

Status Seat::Elapse(std::chrono::milliseconds time, const Patience& patience) {
  if (phase() == Phase::kAbsent) return OkStatus();
  if ((holder_.silent += time) > patience.silence) {
    return Blame(fmt::format("it has been silent for {:g} s", Seconds(patience.silence)));
  }
  if ((holder_.stalled += time) > patience.stall) {
    return Blame(fmt::format("it has made no progress for {:g} s", Seconds(patience.stall)));
  }
  // Twice as long, so that another worker that is silent gets the blame first.
  if ((holder_.in_phase += time) > 2 * patience.silence && phase() == Phase::kLinking) {
    return Blame(fmt::format("they have not answered in {:g} s", Seconds(2 * patience.silence)));
  }
  return OkStatus();
}

Roster::Roster(const Plan& plan) : seats_(plan.workers.begin(), plan.workers.end()) {}

std::span<const Seat> Roster::Members(int stage) const {
  return std::ranges::equal_range(seats_, stage, {}, [](const Seat& seat) { return seat.planned().stage; });
}

void Roster::Adopt(const Plan& plan) {
  const auto name = [](const Seat& seat) { return seat.planned().name; };
  CARAVAN_CHECK(std::ranges::equal(seats_, plan.workers, {}, name, &PlannedWorker::name));
  for (size_t i = 0; i < seats_.size(); ++i) seats_[i].Replan(plan.workers[i]);
}

LinkOrder Roster::LinkOrderFor(const Seat& seat, Epoch epoch, uint64_t meeting) const {
  const PlannedWorker& planned = seat.planned();
  LinkOrder order{.epoch = epoch};
  if (planned.spec.share.member == 0) {
    for (const Seat& next : Members(planned.stage + 1)) order.next.push_back(next.hello().address);
  }
  if (planned.spec.share.size() == 1) return order;
  order.group = Meeting{meeting, planned.spec.share.member};
  for (const Seat& member : Members(planned.stage)) {
    const GroupAddress& address = member.hello().group;
    order.group->members.push_back({address.network, member.planned().node == planned.node ? address.local : ""});
  }
  return order;
}

StatusOr<Seat*> Roster::SeatFor(const Hello& hello) {
  std::vector<std::string> nodes;
  for (const Seat& seat : seats_) {
    if (seat.planned().index == 0) nodes.push_back(seat.planned().node);
  }
  RETURN_IF_ERROR(CheckHello(hello, nodes));
  int node_workers = 0;
  const Seat* taken = nullptr;
  for (Seat& seat : seats_) {
    if (seat.planned().node != hello.node) continue;
    ++node_workers;
    if (hello.index && *hello.index != seat.planned().index) continue;
    if (seat.phase() == Phase::kAbsent) return &seat;
    taken = &seat;
  }
  if (taken != nullptr) {
    return Invalid("{} has already joined, as process {}; stop that one first, or raise the node's `workers`",
                   taken->Title(), taken->hello().pid);
  }
  return Invalid("node {} has no worker {}; give --index from 0 to {}", hello.node, hello.index.value_or(0),
                 node_workers - 1);
}

Seat* Roster::Find(ConnectionId connection) {
  const auto found = std::ranges::find(seats_, connection, &Seat::connection);
  return found == seats_.end() ? nullptr : &*found;
}

const Seat* Roster::FirstIn(Phase phase) const {
  const auto found = std::ranges::find(seats_, phase, &Seat::phase);
  return found == seats_.end() ? nullptr : &*found;
}

bool Roster::AllIn(Phase phase) const { return std::ranges::count(seats_, phase, &Seat::phase) == std::ssize(seats_); }

double Roster::LoadedShare() const {
  double loaded = 0;
  double total = 0;
  for (const Seat& seat : seats_) {
    const auto bytes = static_cast<double>(seat.planned().weight_bytes);
    total += bytes;
    loaded += seat.LoadedShare() * bytes;
  }
  return loaded / std::max(total, 1.0);
}

}  // namespace caravan
