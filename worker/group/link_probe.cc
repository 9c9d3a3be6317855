#include "worker/group/link_probe.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <vector>

#include "worker/group/group_port.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;

// The median time of an exchange of `count` values. The first value is a vote to stop, so both stop together.
StatusOr<double> TimeExchanges(Exchange& pair, size_t count) {
  constexpr size_t kFewest = 5;
  constexpr size_t kMost = 500;
  const Clock::time_point enough = Clock::now() + std::chrono::milliseconds(50);
  std::vector<float> values(count);
  std::vector<double> seconds;
  while (values.front() == 0 && seconds.size() < kMost) {
    const Clock::time_point start = Clock::now();
    values.front() = seconds.size() >= kFewest && start > enough ? 1 : 0;
    // In two exchanges, whichever member is ahead waits out one round trip.
    RETURN_IF_ERROR(pair.Add(values));
    RETURN_IF_ERROR(pair.Add(values));
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count() / 2);
  }
  const auto middle = seconds.begin() + std::ssize(seconds) / 2;
  std::ranges::nth_element(seconds, middle);
  return *middle;
}

}  // namespace

StatusOr<LinkSpeed> MeasureLink(Exchange& pair) {
  ASSIGN_OR_RETURN(const double latency, TimeExchanges(pair, 1));
  ASSIGN_OR_RETURN(const double round, TimeExchanges(pair, kRoundBytes / sizeof(float)));
  return LinkSpeed{.latency_seconds = latency, .bytes_per_second = kRoundBytes / std::max(round - latency, round / 2)};
}

StatusOr<LinkSpeed> MeasureLoopback() {
  const Credentials credentials = Credentials::Generate();
  ASSIGN_OR_RETURN(const std::unique_ptr<GroupPort> first, GroupPort::Open({"127.0.0.1", 0}, credentials));
  ASSIGN_OR_RETURN(const std::unique_ptr<GroupPort> second, GroupPort::Open({"127.0.0.1", 0}, credentials));
  const std::vector<GroupAddress> members{{first->address().network}, {second->address().network}};
  // The last member only dials, so it need not wait for the other to attend.
  ASSIGN_OR_RETURN(const std::unique_ptr<Exchange> caller, second->Attend({.member = 1, .members = members}, {}));
  ASSIGN_OR_RETURN(const std::unique_ptr<Exchange> leader, first->Attend({.member = 0, .members = members}, {}));
  const auto partner = std::async(std::launch::async, [&] { return MeasureLink(*caller); });
  return MeasureLink(*leader);
}

}  // namespace caravan
