#include "proto/transport/transport.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <cstdlib>
#include <numeric>
#include <thread>

#include "proto/security/acceptor.h"
#include "tests/proto/raw_socket.h"
#include "tests/support/status.h"

namespace caravan {
namespace {

using namespace proto;

using Clock = std::chrono::steady_clock;
using test::FailsWith;
using test::Must;

constexpr std::chrono::seconds kTimeout{120};

std::unique_ptr<Transport> Listen(const Credentials& credentials, const std::string& advertised = "") {
  ListenOptions where("127.0.0.1", 0);
  where.advertised = advertised;
  return Must(Transport::Listen(where, credentials));
}

Transport::Event NextEvent(Transport& transport) {
  return transport.Next(Clock::now() + kTimeout).value_or(Transport::Event{});
}

Status ClosedReason(const Transport::Event& event) { return std::get<Transport::Closed>(event.what).reason; }

// Sends back every message, and hangs up on a dismissal.
class Echo {
 public:
  explicit Echo(std::unique_ptr<Transport> transport)
      : transport_(std::move(transport)), thread_([this](const std::stop_token& stop) {
          const std::stop_callback wake(stop, [&] { transport_->Wake(); });
          while (!stop.stop_requested()) Answer(NextEvent(*transport_));
        }) {}

  const Address& address() const { return transport_->address(); }

 private:
  void Answer(Transport::Event event) {
    auto* message = std::get_if<PeerMessage>(&event.what);
    if (message == nullptr) return;
    if (std::holds_alternative<Dismissal>(*message)) transport_->Close(event.connection);
    transport_->Send(event.connection, std::move(*message));
  }

  std::unique_ptr<Transport> transport_;
  std::jthread thread_;
};

// The parameter is the host that is dialled.
class TransportTest : public testing::TestWithParam<const char*> {
 protected:
  ConnectionId Open() {
    const ConnectionId connection = Must(transport_->Dial(echo_->address()));
    const Transport::Event event = NextEvent(*transport_);
    EXPECT_TRUE(event.connection == connection && std::holds_alternative<Transport::Opened>(event.what));
    return connection;
  }

  Credentials credentials_ = Credentials::Generate();
  std::unique_ptr<Echo> echo_ = std::make_unique<Echo>(Listen(credentials_, GetParam()));
  std::unique_ptr<Transport> transport_ = Listen(credentials_);
};

TEST_P(TransportTest, CarriesActivationsAboveGrpcsLimitInOrderWhileBothEndsWrite) {
  const ConnectionId connection = Open();
  std::vector<StageInput> sent;
  for (const size_t tokens : {512, 0, 1, 147, 512}) {
    StageInput& input = sent.emplace_back(StageInput{{.id = sent.size()}, std::vector<float>(tokens * 7168)});
    std::iota(input.activations.begin(), input.activations.end(), static_cast<float>(sent.size()));
    transport_->Send(connection, input);
  }
  for (const StageInput& expected : sent) {
    const auto got = std::get<StageInput>(std::get<PeerMessage>(NextEvent(*transport_).what));
    EXPECT_EQ(got.step.id, expected.step.id);
    EXPECT_TRUE(got.activations == expected.activations);
  }
}

TEST_P(TransportTest, CarriesAnEnvelopeAboveGrpcsLimit) {
  const std::string text(5 << 20, 'x');
  transport_->Send(Open(), LoadReport{Invalid("{}", text)});
  EXPECT_TRUE(Message(std::get<LoadReport>(std::get<PeerMessage>(NextEvent(*transport_).what)).status) == text);
}

TEST_P(TransportTest, AnotherClusterIsRefusedAndNotAnswered) {
  const std::unique_ptr<Transport> outsider = Listen(Credentials::Generate());
  outsider->Send(Must(outsider->Dial(echo_->address())), Heartbeat{});
  EXPECT_EQ(ClosedReason(NextEvent(*outsider)).code(), StatusCode::kUnauthenticated);
}

TEST_P(TransportTest, APeerThatHangsUpOrEndsIsNoticed) {
  transport_->Send(Open(), Dismissal{});
  EXPECT_THAT(ClosedReason(NextEvent(*transport_)), FailsWith("closed"));
  Open();
  echo_.reset();
  EXPECT_THAT(ClosedReason(NextEvent(*transport_)), FailsWith("closed"));
}

TEST_P(TransportTest, ASecondListenerOnAPortIsRefused) {
  const Address taken{"127.0.0.1", echo_->address().port};
  EXPECT_THAT(Transport::Listen(taken, credentials_), FailsWith(taken.ToString() + ": the port is in use"));
}

TEST_P(TransportTest, ProxySettingsAreIgnored) {
  const Echo not_a_proxy(Listen(Credentials::Generate()));
  setenv("grpc_proxy", ("http://" + not_a_proxy.address().ToString()).c_str(), 1);
  Open();
  unsetenv("grpc_proxy");
}

TEST_P(TransportTest, NextReturnsNothingAtItsDeadlineOrWhenWoken) {
  EXPECT_FALSE(transport_->Next(Clock::now()));
  const Clock::time_point deadline = Clock::now() + kTimeout;
  transport_->Wake();
  EXPECT_FALSE(transport_->Next(deadline));
  EXPECT_TRUE(Clock::now() < deadline);
}

TEST_P(TransportTest, UnauthenticatedConnectionsAreBoundedAndEvictNoMember) {
  const ConnectionId member = Open();
  std::vector<Descriptor> silent(2 * Acceptor::kMaxPending);
  for (Descriptor& socket : silent) socket = Must(DialNetwork({"127.0.0.1", echo_->address().port}));
  EXPECT_EQ(test::Converse(silent[Acceptor::kMaxPending - 1], ""), "");
  Open();
  transport_->Send(member, Heartbeat{});
  EXPECT_TRUE(std::holds_alternative<PeerMessage>(NextEvent(*transport_).what));
}

TEST_P(TransportTest, APortIsFreeAgainAtOnceAndItsNextHolderIsReached) {
  Open();
  const Address address = echo_->address();
  echo_.reset();
  EXPECT_THAT(ClosedReason(NextEvent(*transport_)), FailsWith("closed"));
  Must(transport_->Dial(address));
  EXPECT_THAT(ClosedReason(NextEvent(*transport_)), FailsWith("no cluster answers"));
  ListenOptions again("127.0.0.1", address.port);
  again.advertised = address.host;
  echo_ = std::make_unique<Echo>(Must(Transport::Listen(again, credentials_)));
  Open();
}

INSTANTIATE_TEST_SUITE_P(WithoutAndWithTls, TransportTest, testing::Values("localhost", test::kAsIfRemote));

// Exits with 0 if both ends of an idle connection notice that their network has gone. It needs a process of its own, so
// that gRPC's threads are in that network too.
void CutAnIdleConnection() {
  CARAVAN_CHECK(unshare(CLONE_NEWNET) == 0 && std::system("ip link set lo up") == 0);
  const auto both = Must(Transport::Listen({test::kAsIfRemote, 0}, Credentials::Generate()));
  both->Send(Must(both->Dial(both->address())), Heartbeat{});
  CARAVAN_CHECK(std::holds_alternative<Transport::Opened>(NextEvent(*both).what));
  CARAVAN_CHECK(std::holds_alternative<PeerMessage>(NextEvent(*both).what));
  CARAVAN_CHECK(std::system("ip link set lo down") == 0);
  for (int end = 0; end < 2; ++end) CARAVAN_CHECK(absl::IsUnavailable(ClosedReason(NextEvent(*both))));
  std::_Exit(0);
}

TEST(Transport, BothEndsNoticeThatTheyAreCutOff) {
  if (std::system("unshare --net ip link set lo up") != 0) GTEST_SKIP() << "cannot make a network namespace";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(CutAnIdleConnection(), testing::ExitedWithCode(0), "");
}

TEST(Transport, ARangeGivesItsFirstFreePort) {
  const Credentials credentials = Credentials::Generate();
  const std::unique_ptr<Transport> first = Listen(credentials);
  ListenOptions range(first->address());
  range.last_port = std::min(range.address.port + 100, 65535);
  const std::unique_ptr<Transport> second = Must(Transport::Listen(range, credentials));
  EXPECT_GT(second->address().port, range.address.port);
  EXPECT_LE(second->address().port, range.last_port);
  range.last_port = second->address().port;
  EXPECT_THAT(Transport::Listen(range, credentials), FailsWith("are all in use"));
}

}  // namespace
}  // namespace caravan
