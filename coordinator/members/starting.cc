// How a Supervisor comes by the first plan that it loads.
#include <algorithm>
#include <array>
#include <utility>

#include "base/log.h"
#include "base/size.h"
#include "coordinator/members/supervisor.h"

namespace caravan {

// Whether the plan in force is the one to load.
bool Supervisor::SettleFirstPlan() {
  const auto has_left_pool = [&](const SeatId& id) {
    return roster_.at(id).pooled && rescaler_.IsMissing(roster_.at(id));
  };
  if (std::ranges::any_of(lineup_.seats, has_left_pool)) Enforce({});
  if (lineup_.seats.empty()) Gather();
  if (In(ClusterState::kStopping) || !Inherit() || lineup_.seats.empty()) return false;
  if (must_weigh_ && AllIn(MemberState::kIdle)) {
    for (const SeatId& id : lineup_.seats) roster_.at(id).holder.state = MemberState::kMeasuring;
    survey_.emplace(lineup_.plan);
    ContinueSurvey();
  }
  return !must_weigh_ && !In(ClusterState::kStopping);
}

// Takes over the plan that the workers hold from an earlier coordinator, if it can. False while it is too early to say.
bool Supervisor::Inherit() {
  if (!may_inherit_ || survey_) return true;
  Team holders;
  bool all_fit = !lineup_.seats.empty() && !must_weigh_;
  for (const Seat& seat : roster_.seats()) {
    const Holder& holder = seat.holder;
    if (!holder.hello.holding || holder.hello.holding->digest != holder.digest) continue;
    holders.insert(seat.id);
    all_fit = all_fit && holder.digest == lineup_.DigestFor(seat.id);
  }
  if (holders.empty() || all_fit) return true;
  if (!rescaler_.ArrivalsHaveSettled()) return false;
  if (std::exchange(last_holders_, holders) != holders) {
    if (std::optional<Lineup> inherited = casting_.Inherited(holders)) {
      Log(LogLevel::kInfo, "taking over the plan that {} worker(s) already hold", holders.size());
      Enforce(*std::move(inherited));
      may_inherit_ = must_weigh_ = false;
      return true;
    }
  }
  // The rest of that plan may be with a worker that has yet to come.
  may_inherit_ = lineup_.seats.empty() || FirstIn(MemberState::kAbsent) != nullptr;
  return !may_inherit_;
}

void Supervisor::Gather() {
  if (UnheardNode()) return;
  const bool has_pool = std::ranges::any_of(config_.nodes, &NodeConfig::IsPool);
  Team pooled;
  for (const Seat& seat : roster_.seats()) {
    if (seat.pooled && seat.IsTaken() && !seat.holder.leaving) pooled.insert(seat.id);
  }
  if (has_pool) {
    if (!rescaler_.ArrivalsHaveSettled()) return last_gathered_.reset();
    if (std::exchange(last_gathered_, pooled) == pooled) return;
    if (pooled.empty() && std::ranges::all_of(config_.nodes, &NodeConfig::IsPool)) return;
  }
  StatusOr<Lineup> first = casting_.First(pooled);
  trouble_ = first.status();
  if (first.ok()) {
    waited_ = {};
    last_gathered_.reset();
    Enforce(*std::move(first));
  } else if (has_pool &&
             (absl::IsResourceExhausted(first.status()) || config_.workers_per_stage > std::ssize(pooled))) {
    Log(LogLevel::kInfo, "{}", Detail());
  } else {
    Halt(first.status());
  }
}

// The first external node, other than a pool, that has not told of its machine.
std::optional<std::string> Supervisor::UnheardNode() const {
  const auto found = std::ranges::find_if(config_.nodes, [&](const NodeConfig& node) {
    return node.launch == Launch::kExternal && !node.IsPool() && !roster_.machines().contains(node.name);
  });
  return found == config_.nodes.end() ? std::nullopt : std::optional(found->name);
}

void Supervisor::ContinueSurvey() {
  waited_ = {};
  if (const std::optional<LinkSurvey::Pair> pair = survey_->current()) {
    const std::array ends{&roster_.at(lineup_.seats[pair->front()]).holder,
                          &roster_.at(lineup_.seats[pair->back()]).holder};
    Meeting meeting{++meetings_, 0, {{ends[0]->hello.group.network}, {ends[1]->hello.group.network}}};
    for (; meeting.member < 2; ++meeting.member) transport_.Send(ends[meeting.member]->connection, ProbeOrder{meeting});
    return;
  }
  const LinkSpeed link = survey_->slowest();
  survey_.reset();
  must_weigh_ = false;
  for (const SeatId& id : lineup_.seats) roster_.at(id).holder.state = MemberState::kIdle;
  StatusOr<Lineup> weighed = casting_.Weighed(lineup_, link);
  if (!weighed.ok()) return Halt(weighed.status());
  Enforce(*std::move(weighed));
  const Plan& plan = lineup_.plan;
  Log(LogLevel::kInfo, "the slowest link takes {:.0f} µs and carries {}/s; {} workers form {}",
      link.latency_seconds * 1e6, FormatBytes(static_cast<int64_t>(link.bytes_per_second)), plan.workers.size(),
      plan.StageCount() == 1 ? "one stage" : fmt::format("{} stages", plan.StageCount()));
}

}  // namespace caravan
