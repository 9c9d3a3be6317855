#include "coordinator/members/rescaler.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.h"

namespace caravan {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::seconds kFirstPause{5};
constexpr int kMostDoublings = 7;
constexpr int kPausePerReload = 5;

Team Within(Team team, const Lineup& lineup) {
  std::erase_if(team, [&](const SeatId& id) { return !lineup.Has(id); });
  return team;
}

}  // namespace

void Rescaler::NoteArrival() {
  since_arrival_ = {};
  std::erase_if(setbacks_, [](const auto& entry) { return entry.second.refused; });
}

void Rescaler::NoteLeave() { since_leave_ = {}; }

void Rescaler::NoteFailure(const Team& team) {
  Setback& setback = setbacks_[team];
  setback.pause = kFirstPause * (1 << std::min(setback.failures++, kMostDoublings));
}

void Rescaler::Elapse(milliseconds time) {
  since_arrival_ += time;
  since_leave_ += time;
  // The longer that going back takes, the longer the old plan serves before the next try.
  bool reloads = false;
  bool is_whole = true;
  for (const Seat& seat : roster_.seats()) {
    if (!seat.needed) continue;
    reloads = reloads || seat.holder.state == MemberState::kReleasing || seat.holder.state == MemberState::kLoading;
    is_whole = is_whole && seat.IsTaken();
  }
  for (auto& [team, setback] : setbacks_) {
    if (setback.pause.count() > 0) setback.pause += reloads && is_whole ? kPausePerReload * time : -time;
  }
}

// A restart that is on its way moves no weights, so it is waited for longer. But requests must not run out of patience
// before a plan without it has been tried.
bool Rescaler::IsMissing(const Seat& seat) const {
  const bool is_doubtful = seat.IsExternal() || seat.false_start;
  return !seat.IsTaken() && (seat.absent > patience_.rejoin / 2 || (is_doubtful && seat.absent > patience_.replan));
}

Team Rescaler::Candidates(const Lineup& current) const {
  Team team;
  for (const Seat& seat : roster_.seats()) {
    if (!seat.wanted || seat.holder.leaving || seat.shunned.count() > 0) continue;
    // One that keeps failing to load has not come back by joining once more.
    const bool is_hopeless = seat.false_start && seat.absent > patience_.replan;
    if (current.Has(seat.id) ? !IsMissing(seat) && !is_hopeless : seat.IsTaken()) team.insert(seat.id);
  }
  return team;
}

std::optional<Lineup> Rescaler::Propose(const Lineup& current) {
  if (!LeavesHaveSettled()) return std::nullopt;
  const Team all = Candidates(current);
  const Team incumbents = current.team();
  for (const Team& team : {ArrivalsHaveSettled() ? all : Team(), Within(all, current)}) {
    if (team.empty() || team == incumbents) continue;
    Setback& setback = setbacks_[team];
    if (setback.refused || setback.pause.count() > 0) continue;
    StatusOr<Lineup> next = casting_.Next(team, current);
    if (next.ok()) return *std::move(next);
    setback.refused = true;
    Log(LogLevel::kWarning, "keeping the plan, since there is none for the {} worker(s) at hand: {}", team.size(),
        Message(next.status()));
  }
  return std::nullopt;
}

StatusOr<Lineup> Rescaler::Grant(const ScaleRequest& request, const Lineup& current) {
  ASSIGN_OR_RETURN(const Team own, SeatsFor(request, current));
  const auto with_own = [&](Team team) {
    std::erase_if(team, [&](const SeatId& id) { return id.node == request.node; });
    team.insert(own.begin(), own.end());
    return team;
  };
  // Newcomers are taken in as well only if it would not fit without them.
  const Team all = with_own(Candidates(current));
  const Team least = with_own(Within(Candidates(current), current));
  if (with_own(current.team()) == current.team()) return current;
  StatusOr<Lineup> next = casting_.Next(least, current);
  if (!next.ok() && all != least) next = casting_.Next(all, current);
  if (!next.ok()) {
    return Invalid("cannot give node {} {} worker(s): {}", request.node, request.workers, Message(next.status()));
  }
  for (const SeatId& id : own) {
    if (current.Has(id)) continue;
    const bool is_new = roster_.Find(id) == nullptr;
    Seat& seat = roster_.Ensure(id);
    seat.wanted = seat.wanted && !is_new;
    seat.strikes = 0;
    seat.absent = seat.barred = {};
  }
  return next;
}

void Rescaler::Commit(const ScaleRequest& request, const Lineup& granted) {
  for (Seat& seat : roster_.seats()) {
    if (seat.id.node == request.node) seat.wanted = granted.Has(seat.id);
  }
}

StatusOr<Team> Rescaler::SeatsFor(const ScaleRequest& request, const Lineup& current) const {
  if (request.workers < 0 || request.workers > kMostNodeWorkers) {
    return Invalid("a node has from 0 to {} workers, not {}", kMostNodeWorkers, request.workers);
  }
  const auto named = std::ranges::find(config_.nodes, request.node, &NodeConfig::name);
  if (named != config_.nodes.end() && named->IsPool()) {
    return Invalid("{} is a pool; start or stop its workers, or name one of its members", request.node);
  }
  ASSIGN_OR_RETURN(const NodeConfig node, FindNode(config_.nodes, request.node));

  // Those that serve now come first.
  std::vector<SeatId> ids;
  bool known = named != config_.nodes.end();
  for (const Seat& seat : roster_.seats()) {
    if (seat.id.node != request.node) continue;
    known = true;
    const bool serves = current.Has(seat.id) && !IsMissing(seat);
    if ((serves || seat.IsTaken()) && !seat.holder.leaving) ids.push_back(seat.id);
  }
  if (!known) return Invalid("no worker of a node {} has joined; `caravan status` lists the nodes", request.node);
  std::ranges::stable_partition(ids, [&](const SeatId& id) { return current.Has(id); });
  if (node.launch == Launch::kExternal && std::ssize(ids) < request.workers) {
    return Invalid(
        "node {} is external and has {} worker(s) running; start more with `caravan worker`, and they are "
        "taken in as they join",
        request.node, ids.size());
  }
  Team team(ids.begin(), ids.begin() + std::min<ptrdiff_t>(request.workers, std::ssize(ids)));
  for (int index = 0; std::ssize(team) < request.workers; ++index) team.insert({request.node, index});
  return team;
}

}  // namespace caravan
