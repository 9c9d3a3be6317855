#include "worker/layers/group.h"

#include <numeric>
#include <utility>

#include "worker/group/exchange.h"
#include "worker/nccl/device_exchange.h"

namespace caravan::worker {
namespace {

size_t FloatsIn(const kernels::Rows& rows) { return static_cast<size_t>(rows.count) * rows.width; }

// Takes the floats for `rows` off the front of `rest`.
std::span<float> TakeFor(const kernels::Rows& rows, std::span<float>& rest) {
  return std::exchange(rest, rest.subspan(FloatsIn(rows))).first(FloatsIn(rows));
}

}  // namespace

Group::Group(kernels::Device& device, GroupShare share, int64_t largest_floats)
    : device_(device), share_(std::move(share)), largest_floats_(largest_floats) {
  staging_.ReserveScratch<float>(largest_floats);
}

Status Group::BeginStep(Exchange* exchange, DeviceExchange* direct) {
  if (!alone() && (exchange == nullptr || exchange->member() != share_.member || exchange->size() != share_.size())) {
    return Invalid("member {} of {} is not linked to its group", share_.member, share_.size());
  }
  exchange_ = exchange;
  direct_ = direct;
  status_ = OkStatus();
  return OkStatus();
}

Status Group::Synchronize() {
  Status status = status_;
  status.Update(device_.Synchronize());
  return status;
}

void Group::PrepareAllReduce(kernels::Rows sum) {
  if (!is_leader()) device_.Zero(sum);
}

void Group::AllReduce(kernels::Rows sum) { Add({sum}); }

// The all-gather is an all-reduce of zero-padded rows. Adding zeros is exact, and these results are too narrow for the
// extra bytes to matter.
void Group::PrepareAllGather(std::initializer_list<kernels::Rows> results) {
  if (alone() || !share_.shard_all) return;
  for (const kernels::Rows& rows : results) {
    if (rows.width > 0) device_.Zero(rows);
  }
}

void Group::AllGather(std::initializer_list<kernels::Rows> results) {
  if (share_.shard_all) Add(results);
}

void Group::Add(std::initializer_list<kernels::Rows> parts) {
  if (alone() || !status_.ok()) return;
  if (direct_ != nullptr) return status_.Update(direct_->Add(parts));
  const std::span<float> all =
      Staging(std::transform_reduce(parts.begin(), parts.end(), size_t{0}, std::plus(), FloatsIn));
  for (std::span<float> rest = all; const kernels::Rows& rows : parts) {
    if (rows.width > 0) status_.Update(device_.Read(rows, TakeFor(rows, rest)));
  }
  if (status_.ok()) status_ = exchange_->Add(all);
  for (std::span<float> rest = all; const kernels::Rows& rows : parts) {
    if (rows.width > 0) device_.Write(TakeFor(rows, rest), rows);
  }
}

void Group::GatherToLeader(kernels::Rows rows, std::span<const model::Slice> columns) {
  if (alone() || !status_.ok()) return;
  if (direct_ != nullptr) return status_.Update(direct_->Collect(rows, columns));
  const auto piece = [&](int member) { return rows.Columns(columns[member].first, columns[member].count); };
  const auto for_each_sent = [&](std::span<float> rest, const auto& visit) {
    for (int member = 1; member < share_.size(); ++member) {
      if (columns[member].count > 0) visit(member, TakeFor(piece(member), rest));
    }
  };
  counts_.assign(1, 0);  // the leader's own columns are already in place
  for (int member = 1; member < share_.size(); ++member) counts_.push_back(FloatsIn(piece(member)));
  const std::span<float> all = Staging(std::reduce(counts_.begin(), counts_.end()));

  for_each_sent(all, [&](int member, std::span<float> host) {
    if (member == share_.member) status_ = device_.Read(piece(member), host);
  });
  if (status_.ok()) status_ = exchange_->Gather(all, counts_, Exchange::Audience::kLeader);
  if (is_leader()) for_each_sent(all, [&](int member, std::span<float> host) { device_.Write(host, piece(member)); });
}

std::span<const float> Group::ReadToHost(kernels::Rows rows) {
  const std::span<float> host = Staging(FloatsIn(rows));
  status_.Update(device_.Read(rows, host));
  return host;
}

std::vector<int> Group::Union(std::vector<int> own, size_t limit) {
  if (alone() || !status_.ok()) return own;
  std::vector<float> holders(limit);
  for (const int number : own) holders[number] = 1;
  status_ = exchange_->Add(holders);
  std::vector<int> all;
  for (int number = 0; number < std::ssize(holders); ++number) {
    if (holders[number] > 0) all.push_back(number);
  }
  return all;
}

std::span<float> Group::Staging(size_t floats) const {
  CARAVAN_CHECK(std::cmp_less_equal(floats, largest_floats_));
  return {staging_.As<float>(), floats};
}

}  // namespace caravan::worker
