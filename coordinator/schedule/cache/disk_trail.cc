#include "coordinator/schedule/cache/disk_trail.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstddef>

namespace caravan {
namespace {

using enum CacheOrder::Action;

// A stage computes nothing while it loads.
constexpr int kPagesPerLoad = 16;
constexpr int kMostFailures = 3;
constexpr int kMostFaults = 8;

// SHA-256, since whoever could make two texts collide could read another's cache.
CacheKey Chain(const CacheKey& before, std::span<const TokenId> tokens) {
  std::array<std::byte, sizeof(CacheKey) + kPageTokens * sizeof(TokenId)> bytes{};
  const auto middle = std::ranges::copy(std::as_bytes(std::span(before)), bytes.begin()).out;
  const auto end = std::ranges::copy(std::as_bytes(tokens), middle).out;
  CacheKey key{};
  CARAVAN_CHECK(EVP_Digest(bytes.data(), end - bytes.begin(), key.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return key;
}

// The same order for the state at the end of the page.
CacheOrder ForState(const CacheOrder& page, int slot) {
  return {page.action, CacheOrder::Part::kSlot, slot, 0, Chain(page.key, {}), page.stamp};
}

// Never 0, which stands for any.
uint64_t Stamp(uint64_t stamp, std::span<const TokenOrigin> origins) {
  for (const TokenOrigin origin : origins) {
    stamp = (stamp + 1 + static_cast<uint64_t>(origin)) * 0x9E3779B97F4A7C15;
    stamp ^= stamp >> 31;
  }
  return std::max<uint64_t>(stamp, 1);
}

Text FirstPages(const Text& text, int pages) {
  const size_t count = size_t{kPageTokens} * pages;
  return {text.tokens.first(count), text.origins.first(std::min(count, text.origins.size()))};
}

}  // namespace

void ExtendPageKeys(std::span<const TokenId> tokens, std::vector<CacheKey>& keys) {
  while ((keys.size() + 1) * kPageTokens <= tokens.size()) {
    keys.push_back(
        Chain(keys.empty() ? CacheKey{} : keys.back(), tokens.subspan(keys.size() * kPageTokens, kPageTokens)));
  }
}

std::vector<CacheOrder> DiskTrail::PageOrders(CacheOrder::Action action, const Text& text, int first_page) {
  ExtendPageKeys(text.tokens, keys_);
  const bool seeks = action == kFind || action == kLoad;
  std::vector<CacheOrder> orders;
  uint64_t stamp = rounding_;
  for (int page = 0, start = 0; start + kPageTokens <= text.size(); ++page, start += kPageTokens) {
    bool any = text.origins.empty();
    if (!any) {
      const std::span<const TokenOrigin> origins = text.origins.subspan(start, kPageTokens);
      stamp = Stamp(stamp, origins);
      any = seeks && std::ranges::count(origins, TokenOrigin::kLoaded) == kPageTokens;
    }
    if (page >= first_page) orders.push_back({.action = action, .key = keys_[page], .stamp = any ? 0 : stamp});
  }
  return orders;
}

void DiskTrail::Ask(int first_page) {
  state_ = State::kToAsk;
  first_ = first_page;
}

void DiskTrail::Load(int first_page) {
  state_ = State::kLoading;
  first_ = next_ = first_page;
}

void DiskTrail::Reset() {
  state_ = failures_ < kMostFailures && faults_ < kMostFaults ? State::kUnasked : State::kAnswered;
  end_ = 0;
}

void DiskTrail::AddOrders(const Text& wanted, const Lease& lease, std::vector<CacheOrder>& orders) {
  if (state_ == State::kToAsk) {
    state_ = State::kAsking;
    for (const CacheOrder& order : PageOrders(kFind, wanted, first_)) {
      orders.push_back(order);
      if (recurrent_) orders.push_back(ForState(order, 0));
    }
  } else if (state_ == State::kLoading && next_ < end_) {
    for (CacheOrder order : PageOrders(kLoad, FirstPages(wanted, std::min(next_ + kPagesPerLoad, end_)), next_)) {
      order.id = lease.pages[next_++];
      orders.push_back(order);
    }
    if (recurrent_ && next_ == end_) orders.push_back(ForState(orders.back(), lease.slot));
  }
}

DiskTrail::Loaded DiskTrail::Absorb(const std::vector<bool>& missed) {
  if (state_ == State::kAsking) {
    state_ = State::kAnswered;
    const size_t each = recurrent_ ? 2 : 1;
    for (size_t order = 0; order < missed.size() && !missed[order]; order += each) {
      ++first_;
      if (!missed[order + each - 1]) end_ = first_;
    }
    return {};
  }
  const auto hits = static_cast<int>(std::ranges::find(missed, true) - missed.begin());
  const Loaded loaded{std::min(hits, end_ - first_), hits < std::ssize(missed)};
  first_ += loaded.pages;
  if (loaded.failed) {
    ++failures_;
  } else if (first_ == end_) {
    state_ = State::kAnswered;
  }
  return loaded;
}

void DiskTrail::SavePages(CacheOrder::Action action, const Text& text, int first_page, const Lease& lease,
                          std::vector<CacheOrder>& orders) {
  if (first_page == text.size() / kPageTokens) return;
  for (CacheOrder order : PageOrders(action, text, first_page)) {
    order.id = lease.pages[first_page++];
    orders.push_back(order);
  }
}

void DiskTrail::SaveState(CacheOrder::Action action, const Text& text, const Lease& lease,
                          std::vector<CacheOrder>& orders) {
  orders.push_back(ForState(PageOrders(action, text, text.size() / kPageTokens - 1).at(0), lease.slot));
}

void DiskTrail::Touch(const Text& text, std::vector<CacheOrder>& orders) {
  const std::vector<CacheOrder> finds = PageOrders(kFind, {text.tokens, {}}, 0);
  orders.insert(orders.end(), finds.rbegin(), finds.rend());
}

}  // namespace caravan
