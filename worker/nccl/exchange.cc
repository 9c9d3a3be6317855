#include "worker/nccl/exchange.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "model/memory/nccl_footprint.h"

namespace caravan::worker::nccl {
namespace {

size_t FloatsIn(const kernels::Rows& rows) { return static_cast<size_t>(rows.count) * rows.width; }

// Returns contiguous rows with the shape of `rows`, taken from the front of `rest`.
kernels::Rows TakeFor(const kernels::Rows& rows, std::span<float>& rest) {
  return {std::exchange(rest, rest.subspan(FloatsIn(rows))).data(), rows.count, rows.width, rows.width};
}

kernels::Rows OneRow(std::span<float> values) {
  return {values.data(), 1, static_cast<int>(values.size()), std::ssize(values)};
}

}  // namespace

StatusOr<std::unique_ptr<NcclExchange>> NcclExchange::Open(const Channel& channel, int64_t largest_floats) {
  std::unique_ptr<NcclExchange> exchange(new NcclExchange(channel, largest_floats));
  ASSIGN_OR_RETURN(exchange->packed_, channel.device.Allocate(largest_floats));
  ASSIGN_OR_RETURN(exchange->terms_, channel.device.Allocate(model::NcclTermFloats(largest_floats, channel.size)));
  return exchange;
}

Status NcclExchange::Add(std::span<const kernels::Rows> parts) {
  const size_t floats = std::transform_reduce(parts.begin(), parts.end(), size_t{0}, std::plus(), FloatsIn);
  if (floats == 0) return OkStatus();
  const std::span<float> packed = Packed(floats);
  const bool direct = channel_.size == 2 || std::cmp_less_equal(floats, model::kNcclShortSumFloats);
  if (const kernels::Rows& first = parts.front();
      direct && parts.size() == 1 && (first.count == 1 || first.stride == first.width)) {
    return AllReduceDirect({first.data, floats});
  }

  for (std::span<float> rest = packed; const kernels::Rows& rows : parts) {
    if (rows.width > 0) channel_.device.Copy(rows, TakeFor(rows, rest));
  }
  RETURN_IF_ERROR(direct ? AllReduceDirect(packed) : AllReduceInPieces(packed));
  for (std::span<float> rest = packed; const kernels::Rows& rows : parts) {
    if (rows.width > 0) channel_.device.Copy(TakeFor(rows, rest), rows);
  }
  return OkStatus();
}

// A direct all-reduce: in one round, every member receives and sums all values. NCCL only reads `values`.
Status NcclExchange::AllReduceDirect(std::span<float> values) {
  return ReduceScatter([&](int /*member*/) { return values; });
}

// A reduce-scatter and then an all-gather, which takes two rounds but sends fewer bytes.
Status NcclExchange::AllReduceInPieces(std::span<float> values) {
  const size_t piece_floats = model::NcclPieceFloats(std::ssize(values), channel_.size);
  const auto piece = [&](int member) {
    const std::span<float> rest = values.subspan(std::min(member * piece_floats, values.size()));
    return rest.first(std::min(piece_floats, rest.size()));
  };
  RETURN_IF_ERROR(ReduceScatter(piece));
  for (int member = 0; member < channel_.size; ++member) {
    if (member == channel_.rank) continue;
    sends_.push_back({member, piece(channel_.rank)});
    receives_.push_back({member, piece(member)});
  }
  return Transfer();
}

// Sends share_of(i) to each member i, and replaces this member's own share with the sum over all members.
Status NcclExchange::ReduceScatter(const auto& share_of) {
  const std::span<float> own = share_of(channel_.rank);
  const auto term = [&](int member) {
    const int place = member < channel_.rank ? member : member - 1;
    return std::span(terms_->data + place * RoundUp(std::ssize(own), 4), own.size());
  };
  for (int member = 0; member < channel_.size; ++member) {
    if (member == channel_.rank) continue;
    sends_.push_back({member, share_of(member)});
    receives_.push_back({member, term(member)});
  }
  RETURN_IF_ERROR(Transfer());

  // Add in rank order. The running sum stays in member 0's buffer until this member's turn, and from then on in `own`.
  // That gives the same bits, because a + b equals b + a.
  for (int member = 1; member < channel_.size; ++member) {
    const std::span<float> in = term(member == channel_.rank ? 0 : member);
    channel_.streams.Add(OneRow(in), OneRow(member < channel_.rank ? term(0) : own));
  }
  return OkStatus();
}

Status NcclExchange::Collect(kernels::Rows rows, std::span<const model::Slice> columns) {
  const auto piece = [&](int member) { return rows.Columns(columns[member].first, columns[member].count); };
  if (channel_.rank != 0) {
    const kernels::Rows own = piece(channel_.rank);
    std::span<float> packed = Packed(FloatsIn(own));
    sends_.push_back({0, packed});
    if (own.width > 0) channel_.device.Copy(own, TakeFor(own, packed));
    return Transfer();
  }

  const std::span<float> packed = Packed(FloatsIn(rows) - FloatsIn(piece(0)));
  std::span<float> rest = packed;
  for (int member = 1; member < channel_.size; ++member) {
    receives_.push_back({member, {TakeFor(piece(member), rest).data, FloatsIn(piece(member))}});
  }
  RETURN_IF_ERROR(Transfer());
  rest = packed;
  for (int member = 1; member < channel_.size; ++member) {
    if (columns[member].count > 0) channel_.device.Copy(TakeFor(piece(member), rest), piece(member));
  }
  return OkStatus();
}

std::span<float> NcclExchange::Packed(size_t floats) const {
  CARAVAN_CHECK(std::cmp_less_equal(floats, largest_floats_));
  return {packed_->data, floats};
}

Status NcclExchange::Transfer() {
  for (const PeerBuffer& buffer : sends_) sent_bytes_ += static_cast<int64_t>(buffer.values.size_bytes());
  Status status = channel_.Transfer(sends_, receives_);
  sends_.clear();
  receives_.clear();
  return status;
}

}  // namespace caravan::worker::nccl
