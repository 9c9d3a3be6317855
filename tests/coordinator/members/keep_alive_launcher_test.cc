#include "coordinator/members/keep_alive_launcher.h"

#include <gtest/gtest.h>

#include "tests/support/status.h"

namespace caravan {
namespace {

using namespace config;
using namespace coordinator;
using namespace plan;
using namespace proto;

using test::Must;

auto Deadline() { return std::chrono::steady_clock::now() + std::chrono::seconds(60); }

// A launcher whose planning lasts until the coordinator has answered a dial.
struct DiallingLauncher final : Launcher {
  StatusOr<Plan> PlanFor(const NodeInventory& /*inventory*/, const Plan* /*current*/,
                         const LinkSpeed* /*links*/) override {
    const ConnectionId connection = Must(worker->Dial(coordinator->address()));
    for (const uint64_t ticket : {1, 2}) worker->Send(connection, LoadReport{.ticket = ticket});
    const std::optional<Transport::Event> event = worker->Next(Deadline());
    if (!event || !std::holds_alternative<Transport::Opened>(event->what)) return Invalid("nobody has answered");
    worker->Next(std::chrono::steady_clock::now() + kHeartbeatPeriod);  // a transport sends only while it is polled
    return Plan();
  }
  Status Start(const NodeConfig& /*node*/, int /*index*/) override { return OkStatus(); }
  void Kill(const std::string& /*node*/, int /*index*/) override {}
  std::vector<ExitNotice> TakeExits() override { return {}; }

  Credentials credentials = Credentials::Generate();
  std::unique_ptr<Transport> coordinator = Must(Transport::Listen({"127.0.0.1", 0}, credentials));
  std::unique_ptr<Transport> worker = Must(Transport::Listen({"127.0.0.1", 0}, credentials));
};

TEST(KeepAliveLauncher, AnswersPeersWhileItPlansAndKeepsTheirMessagesInOrder) {
  DiallingLauncher slow;
  KeepAliveLauncher launcher(&slow, *slow.coordinator);
  ASSERT_OK(launcher.PlanFor({}, nullptr, nullptr).status());
  std::vector<uint64_t> tickets;
  for (const auto deadline = Deadline(); tickets.size() < 2 && std::chrono::steady_clock::now() < deadline;) {
    slow.worker->Next(std::chrono::steady_clock::now());
    if (const std::optional<Transport::Event> event =
            launcher.Next(std::chrono::steady_clock::now() + kHeartbeatPeriod))
      tickets.push_back(std::get<LoadReport>(std::get<PeerMessage>(event->what)).ticket);
  }
  EXPECT_EQ(tickets, (std::vector<uint64_t>{1, 2}));
}

}  // namespace
}  // namespace caravan
