#include "coordinator/members/plans/assignment.h"

#include <algorithm>

namespace caravan::coordinator {

std::optional<size_t> Assignment::RankOf(const WorkerId& id) const {
  const auto found = std::ranges::find(ids, id);
  return found == ids.end() ? std::nullopt : std::optional<size_t>(found - ids.begin());
}

uint64_t Assignment::DigestFor(const WorkerId& id) const {
  const std::optional<size_t> rank = RankOf(id);
  return rank ? digests[*rank] : 0;
}

std::span<const plan::PlannedWorker> Assignment::Members(int stage) const {
  return std::ranges::equal_range(plan.workers, stage, {}, &plan::PlannedWorker::stage);
}

proto::LinkOrder Assignment::LinkOrderFor(size_t rank, const WorkerRegistry& registry, proto::Epoch epoch,
                                          uint64_t rendezvous) const {
  const auto hello = [&](const plan::PlannedWorker& worker) -> const proto::Hello& {
    return registry.at(ids[&worker - plan.workers.data()]).session().hello();
  };
  const auto all_have_nccl = [&](int stage) {
    return !Members(stage).empty() && std::ranges::all_of(Members(stage), &StageSpec::nccl, &plan::PlannedWorker::spec);
  };
  const plan::PlannedWorker& own = plan.workers[rank];
  const GroupShare& share = own.spec.share;
  proto::LinkOrder order{
      .epoch = epoch,
      .nccl = {.in = own.stage > 0 && all_have_nccl(own.stage) && Members(own.stage - 1).front().spec.nccl,
               .group = share.size() > 1 && all_have_nccl(own.stage),
               .out = share.member == 0 && own.spec.nccl && all_have_nccl(own.stage + 1),
               .stage = own.stage}};
  if (share.member == 0) {
    for (const plan::PlannedWorker& next : Members(own.stage + 1)) order.next.push_back(hello(next).address);
  }
  if (share.size() == 1) return order;
  order.group = proto::Rendezvous{rendezvous, share.member};
  for (const plan::PlannedWorker& member : Members(own.stage)) {
    const proto::GroupAddress& address = hello(member).group;
    order.group->members.push_back({address.network, member.node == own.node ? address.local : ""});
    if (member.node != own.node && &member < &own) order.watched.push_back(hello(member).address);
  }
  return order;
}

}  // namespace caravan::coordinator
