#include "coordinator/schedule/cache/disk_cache_client.h"

#include <algorithm>
#include <span>

namespace caravan::schedule {
namespace {

using enum proto::CacheOrder::Action;

// A stage computes nothing while it loads, so one step loads only this many pages.
constexpr int kPagesPerLoad = 16;

constexpr int kMaxFailedLoads = 3;
constexpr int kMaxFaults = 8;

// Turns an order for a page into the same order for the recurrent state at the end of that page.
proto::CacheOrder StateOrder(const proto::CacheOrder& page, int slot) {
  return {page.action, proto::CacheOrder::Part::kSlot, slot, 0, StateKey(page.key), page.stamp};
}

// A stamp hashes how all the tokens so far were computed. It is never 0, which in an order matches any stamp. Stamps
// are stored on disk, so this function must not change.
uint64_t ExtendStamp(uint64_t stamp, std::span<const TokenOrigin> origins) {
  for (const TokenOrigin origin : origins) {
    stamp = (stamp + 1 + static_cast<uint64_t>(origin)) * 0x9E3779B97F4A7C15;
    stamp ^= stamp >> 31;
  }
  return std::max<uint64_t>(stamp, 1);
}

}  // namespace

void DiskCacheClient::StartLookup(int first_page) {
  state_ = State::kLookupQueued;
  first_page_ = first_page;
}

void DiskCacheClient::StartLoad(int first_page) {
  state_ = State::kLoading;
  first_page_ = next_page_ = first_page;
}

void DiskCacheClient::Reset() {
  state_ = num_failed_loads_ < kMaxFailedLoads && num_faults_ < kMaxFaults ? State::kNotLookedUp : State::kLookedUp;
  end_page_ = 0;
}

std::vector<proto::CacheOrder> DiskCacheClient::NextReads(const TokenSpan& prefix, const CacheAllocation& allocation) {
  CARAVAN_CHECK(has_reads());
  std::vector<proto::CacheOrder> orders;
  if (state_ == State::kLookupQueued) {
    state_ = State::kLookupInFlight;
    for (const proto::CacheOrder& order : PageOrders(kFind, prefix, first_page_)) {
      orders.push_back(order);
      if (recurrent_) orders.push_back(StateOrder(order, 0));
    }
  } else {
    const int end = std::min(next_page_ + kPagesPerLoad, end_page_);
    orders = PageOrders(kLoad, prefix.First(end * kPageTokens), next_page_);
    for (proto::CacheOrder& order : orders) order.id = allocation.pages[next_page_++];
    if (recurrent_ && next_page_ == end_page_) orders.push_back(StateOrder(orders.back(), allocation.slot));
  }
  return orders;
}

DiskCacheClient::LoadResult DiskCacheClient::OnReadResult(const std::vector<bool>& missed) {
  if (state_ == State::kLookupInFlight) {
    state_ = State::kLookedUp;
    // A recurrent model needs every page up to some boundary, and the state at that boundary alone.
    const size_t orders_per_page = recurrent_ ? 2 : 1;
    for (size_t order = 0; order < missed.size() && !missed[order]; order += orders_per_page) {
      ++first_page_;
      if (!missed[order + orders_per_page - 1]) end_page_ = first_page_;
    }
    return {};
  }
  const auto num_hits = static_cast<int>(std::ranges::find(missed, true) - missed.begin());
  const LoadResult result{std::min(num_hits, end_page_ - first_page_), num_hits < std::ssize(missed)};
  first_page_ += result.num_pages;
  if (result.failed) {
    ++num_failed_loads_;
  } else if (first_page_ == end_page_) {
    state_ = State::kLookedUp;
  }
  return result;
}

std::vector<proto::CacheOrder> DiskCacheClient::SavePages(proto::CacheOrder::Action action, const TokenSpan& prefix,
                                                          int first_page, const CacheAllocation& allocation) {
  if (first_page == prefix.num_full_pages()) return {};
  std::vector<proto::CacheOrder> orders = PageOrders(action, prefix, first_page);
  for (proto::CacheOrder& order : orders) order.id = allocation.pages[first_page++];
  return orders;
}

proto::CacheOrder DiskCacheClient::SaveState(proto::CacheOrder::Action action, const TokenSpan& prefix,
                                             const CacheAllocation& allocation) {
  return StateOrder(PageOrders(action, prefix, prefix.num_full_pages() - 1).at(0), allocation.slot);
}

std::vector<proto::CacheOrder> DiskCacheClient::TouchPages(const TokenSpan& prefix) {
  std::vector<proto::CacheOrder> orders = PageOrders(kFind, prefix.WithAnyOrigin(), 0);
  std::ranges::reverse(orders);
  return orders;
}

std::vector<proto::CacheOrder> DiskCacheClient::PageOrders(proto::CacheOrder::Action action, const TokenSpan& prefix,
                                                           int first_page) {
  keys_.Extend(prefix);
  const bool is_read = action == kFind || action == kLoad;
  std::vector<proto::CacheOrder> orders;
  uint64_t stamp = stamp_seed_;
  for (int page = 0, start = 0; page < prefix.num_full_pages(); ++page, start += kPageTokens) {
    bool any_stamp = prefix.origins.empty();
    if (!any_stamp) {
      const std::span<const TokenOrigin> origins = prefix.origins.subspan(start, kPageTokens);
      stamp = ExtendStamp(stamp, origins);
      // A page that was loaded with any stamp is read the same way again, since its true stamp is unknown.
      any_stamp = is_read && std::ranges::count(origins, TokenOrigin::kLoaded) == kPageTokens;
    }
    if (page >= first_page) orders.push_back({.action = action, .key = keys_[page], .stamp = any_stamp ? 0 : stamp});
  }
  return orders;
}

}  // namespace caravan::schedule
