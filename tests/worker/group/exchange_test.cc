#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <future>
#include <numeric>
#include <random>

#include "proto/security/acceptor.h"
#include "tests/support/status.h"
#include "tests/worker/group/in_process.h"
#include "tests/worker/group/local_group.h"
#include "worker/group/link_probe.h"
#include "worker/group/tls_pipe.h"

namespace caravan::test {
namespace {

using namespace proto;
using namespace worker;

constexpr size_t kRoundValues = kRoundBytes / sizeof(float);

// Returns values of such different magnitudes that their sum depends on the order of addition.
std::vector<float> Terms(int member, size_t count) {
  std::minstd_rand random(member + 1);
  std::vector<float> pattern(1009);
  for (float& value : pattern) {
    value = std::ldexp(static_cast<float>(random() % 2001) - 1000.1F, static_cast<int>(random() % 20));
  }
  std::vector<float> values;
  while (values.size() < count) values.insert(values.end(), pattern.begin(), pattern.end());
  values.resize(count);
  return values;
}

class Routes : public testing::TestWithParam<const char*> {
 protected:
  Routes() { group_.Connect(); }

  void ExpectSumInMemberOrder(size_t count) {
    std::vector<float> expected = Terms(0, count);
    for (int member = 1; member < group_.size(); ++member) {
      std::ranges::transform(expected, Terms(member, count), expected.begin(), std::plus());
    }
    group_.Each([&](int member) {
      std::vector<float> values = Terms(member, count);
      EXPECT_OK(group_.exchanges[member]->Add(values));
      EXPECT_TRUE(values == expected) << count << " values on member " << member;
    });
  }

  // All members but the last start an exchange, and fail once `event` has happened.
  void ExpectFailureAfter(const std::function<void()>& event) {
    group_.Each([&](int member) {
      if (member == group_.size() - 1) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        return event();
      }
      std::vector<float> values(kRoundValues);
      const Status failure = group_.exchanges[member]->Add(values);
      EXPECT_EQ(failure.code(), StatusCode::kUnavailable);
      EXPECT_EQ(group_.exchanges[member]->Add({}), failure);
    });
    group_.Connect(2);
    ExpectSumInMemberOrder(5);
  }

  LocalGroup group_{GetParam()};
};

TEST_P(Routes, MembersShareMemoryWithinANodeOnly) {
  for (int member = 0; member < group_.size(); ++member) {
    const int neighbours = static_cast<int>(std::ranges::count(group_.nodes, group_.nodes[member]));
    EXPECT_EQ(group_.ports[member]->memory_pipes(), neighbours - 1);
    EXPECT_EQ(group_.ports[member]->network_pipes(), group_.size() - neighbours);
  }
}

TEST_P(Routes, AddsInMemberOrderWhateverTheSize) {
  for (const size_t count : {0, 1, 7, 7168, 70'001}) ExpectSumInMemberOrder(count);
  EXPECT_GT(group_.ports[0]->sent_bytes(), 70'001 * sizeof(float));
  if (group_.size() <= 3) ExpectSumInMemberOrder(group_.size() * kRoundValues + 2);
}

TEST_P(Routes, GathersUnequalPiecesLargerThanAnyBuffer) {
  std::vector<size_t> counts{3, 8 * kRoundValues, 0, 1, 70'001, 0, 5, 64};
  counts.resize(group_.size());
  if (group_.size() > 3) counts[1] = kRoundValues;
  std::vector<float> expected;
  for (int member = 0; member < group_.size(); ++member) {
    const std::vector<float> piece = Terms(member, counts[member]);
    expected.insert(expected.end(), piece.begin(), piece.end());
  }
  group_.Each([&](int member) {
    const size_t begin = std::reduce(counts.begin(), counts.begin() + member);
    for (const auto audience : {Exchange::Audience::kLeader, Exchange::Audience::kAll}) {
      std::vector<float> whole(expected.size());
      std::copy_n(expected.data() + begin, counts[member], whole.data() + begin);
      EXPECT_OK(group_.exchanges[member]->Gather(whole, counts, audience));
      EXPECT_EQ(whole == expected, member == 0 || audience == Exchange::Audience::kAll);
    }
  });
}

TEST_P(Routes, NoWakeUpIsLostAmongMembersThatLagInTurn) {
  group_.Each([&](int member) {
    std::minstd_rand random(member + 1);
    for (int round = 0; round < 300; ++round) {
      if (random() % 100 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 5000));
      auto value = static_cast<float>(round);
      ASSERT_OK(group_.exchanges[member]->Add({&value, 1}));
      ASSERT_EQ(value, round * group_.size());
    }
  });
}

TEST_P(Routes, AMemberThatEndsFailsTheOthers) {
  ExpectFailureAfter([&] { group_.exchanges.back().reset(); });
}

TEST_P(Routes, AbortingEndsTheWaitForAMemberThatHasStopped) {
  ExpectFailureAfter([&] {
    for (int member = 0; member < group_.size() - 1; ++member) group_.exchanges[member]->Abort();
  });
}

TEST_P(Routes, AMemberOutOfStepIsAnError) {
  std::atomic<int> noticed = 0;
  group_.Each([&](int member) {
    std::vector<float> values(member == 1 ? 9 : 8);
    const Status status = group_.exchanges[member]->Add(values);
    EXPECT_FALSE(status.ok());
    if (testing::Value(status, FailsWith("out of step"))) ++noticed;
  });
  EXPECT_GT(noticed, 0);
}

INSTANTIATE_TEST_SUITE_P(Exchange, Routes, testing::Values("aa", "ab", "AB", "aaa", "aba", "AAAAbbCd"));

TEST(Exchange, AMemberThatWaitsLongSleeps) {
  const auto ends = Must(ExchangesInProcess(2));
  const std::clock_t before = std::clock();
  auto early = std::async(std::launch::async, [&] { return ends[0]->Add({}); });
  std::this_thread::sleep_for(std::chrono::milliseconds(400));
  EXPECT_OK(ends[1]->Add({}));
  EXPECT_OK(early.get());
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 5) << "of processor time, which a busy machine does not stretch";
}

TEST(GroupPort, KeepsAPeerThatIsEarlyAndDropsOneThatIsLate) {
  for (const char* layout : {"aa", "ab", "AB"}) {
    LocalGroup group(layout);
    std::vector<std::unique_ptr<Exchange>> dialled;
    for (const int number : {1, 3, 2})
      dialled.push_back(Must(group.ports[1]->Connect(group.RendezvousFor(1, number), {})));
    for (const int number : {2, 3}) {
      group.exchanges[0] = Must(group.ports[0]->Connect(group.RendezvousFor(0, number), {}));
      group.exchanges[1] = std::move(dialled[4 - number]);
      group.Each([&](int member) { EXPECT_OK(group.exchanges[member]->Add({})); });
    }
    EXPECT_THAT(dialled[0]->Add({}), FailsWith("member 0 of its group has left"));
  }
}

TEST(GroupPort, RejectsAnotherClustersWorkerAndIsNotBlockedBySilentConnections) {
  for (const char* layout : {"aa", "ab", "AB"}) {
    LocalGroup group(layout);
    std::vector<Descriptor> silent(Acceptor::kMaxPending + 1);
    for (Descriptor& socket : silent) socket = Must(DialNetwork(group.ports[0]->address().network));
    EXPECT_EQ(Converse(silent.front(), ""), "");

    const auto outsider = Must(GroupPort::Open({"127.0.0.1", 0}, Credentials::Generate()));
    EXPECT_THAT(outsider->Connect(group.RendezvousFor(1, 1), {}), FailsWith("another cluster's credentials"));

    group.Connect();
    group.Each([&](int member) { EXPECT_OK(group.exchanges[member]->Add({})); });
  }
}

TEST(GroupPort, SendsNothingToAPeerWithoutCredentials) {
  const LocalGroup group("a");
  const std::string hello(4096, '0');
  EXPECT_EQ(Converse(Must(DialNetwork(group.ports[0]->address().network)), hello), "");
  EXPECT_EQ(Converse(Must(DialLocally(group.ports[0]->address().local)), hello), "");
}

TEST(GroupPort, RefusesAnotherClustersCertificateFromAPeerThatTrustsIt) {
  const LocalGroup group("A");
  TlsIdentity foreign = TlsIdentity::Generate();
  foreign.authority = group.credentials.tls().authority;
  for (const bool member : {true, false}) {
    const auto pipe = Must(TlsPipes::For(member ? group.credentials.tls() : foreign))
                          .Open(Must(DialNetwork(group.ports[0]->address().network)), /*dialled=*/true);
    std::array<char, 256> bytes{};
    iovec part{bytes.data(), bytes.size()};
    while (pipe->Send({&part, 1}) == 0U) Awaits(pipe->socket(), pipe->PrepareWait(true, false).events);
    std::optional<size_t> answered;
    while ((answered = pipe->Receive({&part, 1})) == 0U) Awaits(pipe->socket(), POLLIN);
    EXPECT_EQ(answered.has_value(), member);
  }
}

TEST(GroupPort, NeitherShowsItsSecretToNorTrustsWhoeverHoldsAMembersPort) {
  const LocalGroup group("ab");
  Rendezvous rendezvous = group.RendezvousFor(1, 1);
  rendezvous.members[0].network.port = 0;
  const Descriptor listener = Must(ListenOnNetwork(rendezvous.members[0].network));
  auto dialler = std::async(std::launch::async, [&] { return group.ports[1]->Connect(rendezvous, {}); });
  ASSERT_TRUE(Awaits(listener, POLLIN));
  const std::string heard = Converse(Accept(listener), std::string(Secret::kDigits, '0'));
  EXPECT_THAT(dialler.get(), FailsWith("it has another cluster's credentials"));
  EXPECT_THAT(heard, testing::Not(testing::HasSubstr(group.credentials.secret().text())));
}

TEST(GroupPort, AHandshakeThatIsNeverAnsweredCanBeCancelled) {
  const LocalGroup group("AB");
  Rendezvous rendezvous = group.RendezvousFor(1, 1);
  Address mute{"127.0.0.1", 0};
  const Descriptor listener = Must(ListenOnNetwork(mute));
  rendezvous.members[0].network.port = mute.port;
  std::stop_source source;
  auto dialler =
      std::async(std::launch::async, [&] { return group.ports[1]->Connect(rendezvous, source.get_token()); });
  EXPECT_TRUE(Awaits(listener, POLLIN));
  source.request_stop();
  EXPECT_EQ(dialler.get().status().code(), StatusCode::kCancelled);
}

TEST(GroupPort, ARendezvousEndsWhenItIsCancelledOrAMemberIsGone) {
  LocalGroup group("aa");
  std::stop_source source;
  auto leader = std::async(std::launch::async,
                           [&] { return group.ports[0]->Connect(group.RendezvousFor(0, 1), source.get_token()); });
  source.request_stop();
  EXPECT_EQ(leader.get().status().code(), StatusCode::kCancelled);

  const Rendezvous rendezvous = group.RendezvousFor(1, 2);
  group.ports[0].reset();
  EXPECT_THAT(group.ports[1]->Connect(rendezvous, {}), FailsWith("member 0 of its group"));
}

// A link whose every exchange takes at least a given time.
class SlowLink final : public Exchange {
 public:
  static constexpr LinkSpeed kSpeed{.latency_seconds = 2e-3, .bytes_per_second = 1e8};

  int member() const override { return 0; }
  int size() const override { return 2; }
  Status Add(std::span<float> values) override {
    const double sending = static_cast<double>(values.size_bytes()) / kSpeed.bytes_per_second;
    std::this_thread::sleep_for(std::chrono::duration<double>(kSpeed.latency_seconds + sending));
    return OkStatus();
  }
  Status Gather(std::span<float> whole, std::span<const size_t> /*counts*/, Audience /*audience*/) override {
    return Add(whole);
  }
  void Abort() override {}
};

TEST(LinkProbe, DoesNotOverestimateASlowLink) {
  SlowLink link;
  const LinkSpeed speed = Must(MeasureLink(link));
  EXPECT_GE(speed.latency_seconds, SlowLink::kSpeed.latency_seconds);
  EXPECT_LE(speed.bytes_per_second, 2 * SlowLink::kSpeed.bytes_per_second);
  EXPECT_TRUE(std::isnormal(Must(MeasureLoopback()).bytes_per_second));
}

}  // namespace
}  // namespace caravan::test
