#include "worker/group/link_probe.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <vector>

#include "worker/group/group_port.h"

namespace caravan::worker {
namespace {

using Clock = std::chrono::steady_clock;

// Returns the median time of an all-reduce of `count` values. The first value is a vote to stop, so both members stop
// together.
StatusOr<double> TimeExchanges(Exchange& pair, size_t count) {
  constexpr size_t kMinSamples = 5;
  constexpr size_t kMaxSamples = 500;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(50);
  std::vector<float> values(count);
  std::vector<double> seconds;
  while (values.front() == 0 && seconds.size() < kMaxSamples) {
    const Clock::time_point start = Clock::now();
    values.front() = seconds.size() >= kMinSamples && start > deadline ? 1 : 0;
    // Time two all-reduces together: over both, even the member that is ahead waits for one full round trip.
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
  ASSIGN_OR_RETURN(const double round, TimeExchanges(pair, proto::kRoundBytes / sizeof(float)));
  return LinkSpeed{.latency_seconds = latency,
                   .bytes_per_second = proto::kRoundBytes / std::max(round - latency, round / 2)};
}

StatusOr<LinkSpeed> MeasureLoopback() {
  const proto::Credentials credentials = proto::Credentials::Generate();
  ASSIGN_OR_RETURN(const std::unique_ptr<GroupPort> first, GroupPort::Open({"127.0.0.1", 0}, credentials));
  ASSIGN_OR_RETURN(const std::unique_ptr<GroupPort> second, GroupPort::Open({"127.0.0.1", 0}, credentials));
  const std::vector<proto::GroupAddress> members{{first->address().network}, {second->address().network}};
  // The last member only dials, so its Connect returns before the other member calls Connect.
  ASSIGN_OR_RETURN(const std::unique_ptr<Exchange> follower, second->Connect({.member = 1, .members = members}, {}));
  ASSIGN_OR_RETURN(const std::unique_ptr<Exchange> leader, first->Connect({.member = 0, .members = members}, {}));
  const auto partner = std::async(std::launch::async, [&] { return MeasureLink(*follower); });
  return MeasureLink(*leader);
}

}  // namespace caravan::worker
