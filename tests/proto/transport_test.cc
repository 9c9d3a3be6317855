#include "proto/transport.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <thread>

#include "tests/support/status.h"

namespace caravan {
namespace {

using Clock = std::chrono::steady_clock;
using test::FailsWith;
using test::Must;

constexpr std::chrono::seconds kPatience{120};

std::unique_ptr<Transport> Listen(const Secret& secret) { return Must(Transport::Listen({"127.0.0.1", 0}, secret)); }

Transport::Event NextEvent(Transport& transport) {
  return transport.Next(Clock::now() + kPatience).value_or(Transport::Event{});
}

Status ClosedReason(const Transport::Event& event) { return std::get<Transport::Closed>(event.what).reason; }

// Sends back every message, and hangs up on a dismissal.
class Echo {
 public:
  explicit Echo(const Secret& secret)
      : transport_(Listen(secret)), thread_([this](const std::stop_token& stop) {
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

class TransportTest : public testing::Test {
 protected:
  ConnectionId Open() {
    const ConnectionId connection = Must(transport_->Dial(echo_->address()));
    const Transport::Event event = NextEvent(*transport_);
    EXPECT_TRUE(event.connection == connection && std::holds_alternative<Transport::Opened>(event.what));
    return connection;
  }

  Secret secret_ = Secret::Generate();
  std::unique_ptr<Echo> echo_ = std::make_unique<Echo>(secret_);
  std::unique_ptr<Transport> transport_ = Listen(secret_);
};

TEST_F(TransportTest, CarriesActivationsAboveGrpcsLimitInOrderWhileBothEndsWrite) {
  const ConnectionId connection = Open();
  std::vector<Transit> sent;
  for (const size_t tokens : {512, 0, 1, 147, 512}) {
    Transit& transit = sent.emplace_back(Transit{{.id = sent.size()}, std::vector<float>(tokens * 7168)});
    std::iota(transit.activations.begin(), transit.activations.end(), static_cast<float>(sent.size()));
    transport_->Send(connection, transit);
  }
  for (const Transit& expected : sent) {
    const auto got = std::get<Transit>(std::get<PeerMessage>(NextEvent(*transport_).what));
    EXPECT_EQ(got.step.id, expected.step.id);
    EXPECT_TRUE(got.activations == expected.activations);
  }
}

TEST_F(TransportTest, CarriesAnEnvelopeAboveGrpcsLimit) {
  const std::string text(5 << 20, 'x');
  transport_->Send(Open(), LoadReport{Invalid("{}", text)});
  EXPECT_TRUE(Message(std::get<LoadReport>(std::get<PeerMessage>(NextEvent(*transport_).what)).status) == text);
}

TEST_F(TransportTest, AnotherSecretIsRefusedAndNotAnswered) {
  const std::unique_ptr<Transport> stranger = Listen(Secret::Generate());
  stranger->Send(Must(stranger->Dial(echo_->address())), Heartbeat{});
  EXPECT_EQ(ClosedReason(NextEvent(*stranger)).code(), StatusCode::kUnauthenticated);
}

TEST_F(TransportTest, APeerThatHangsUpOrEndsIsNoticed) {
  transport_->Send(Open(), Dismissal{});
  EXPECT_THAT(ClosedReason(NextEvent(*transport_)), FailsWith("closed"));
  Open();
  echo_.reset();
  EXPECT_THAT(ClosedReason(NextEvent(*transport_)), FailsWith("closed"));
}

TEST_F(TransportTest, ASecondListenerOnAPortIsRefused) {
  EXPECT_THAT(Transport::Listen(echo_->address(), secret_),
              FailsWith(echo_->address().ToString() + ": the port is in use"));
}

TEST_F(TransportTest, ProxySettingsAreIgnored) {
  const Echo not_a_proxy(Secret::Generate());
  setenv("grpc_proxy", ("http://" + not_a_proxy.address().ToString()).c_str(), 1);
  Open();
  unsetenv("grpc_proxy");
}

TEST_F(TransportTest, NextReturnsNothingAtItsDeadlineOrWhenWoken) {
  EXPECT_FALSE(transport_->Next(Clock::now()));
  const Clock::time_point deadline = Clock::now() + kPatience;
  transport_->Wake();
  EXPECT_FALSE(transport_->Next(deadline));
  EXPECT_TRUE(Clock::now() < deadline);
}

TEST(RequireLoopback, RefusesEveryOtherAddress) {
  EXPECT_OK(RequireLoopback({"127.0.0.1", 1}));
  EXPECT_OK(RequireLoopback({"::1", 1}));
  EXPECT_THAT(RequireLoopback({"0.0.0.0", 1}), FailsWith("0.0.0.0:1 is not a loopback address"));
  EXPECT_THAT(RequireLoopback({"left.example", 1}), FailsWith("not a loopback address"));
}

}  // namespace
}  // namespace caravan
