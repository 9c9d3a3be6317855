// Workers as threads, over the fake NCCL.
#include "worker/nccl/routes.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <future>
#include <thread>

#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"
#include "tests/support/devices.h"
#include "tests/support/files.h"
#include "tests/support/status.h"
#include "tests/worker/group/in_process.h"
#include "tests/worker/nccl/fake_nccl.h"

namespace caravan::test {
namespace {

using namespace kernels;
using namespace model;
using namespace proto;
using namespace worker;

using nccl::Routes;
using namespace std::chrono_literals;

constexpr int64_t kLargest = 3 * kNcclShortSumFloats;

// A CPU device whose side streams run asynchronously, as its main stream does if `deferred` is set.
class StreamingCpu final : public CpuDevice, nccl::HostStreams {
 public:
  StreamingCpu() : CpuDevice(cpu::SupportedIsas().back(), 1) {}

  Streams* streams() override { return this; }

  void* deferred = nullptr;
  Status failure;

 private:
  struct Side final : SideStream {
    void* handle() const override { return stream; }
    StatusOr<bool> Idle() const override { return fake_nccl::IsIdle(stream); }

    void* stream = fake_nccl::NewStream();
  };

  StatusOr<void*> Flush() override { return failure.ok() ? StatusOr<void*>(deferred) : failure; }
  StatusOr<std::unique_ptr<SideStream>> NewSideStream() override { return std::make_unique<Side>(); }
};

struct RecordingLink final : Link {
  int64_t Send(StageInput input) override {
    sent.push_back(std::move(input));
    return 1;
  }

  std::vector<StageInput> sent;
};

struct Worker {
  StreamingCpu& cpu() const { return static_cast<StreamingCpu&>(*device); }

  Rows Upload(const std::vector<float>& values, int width, int gap) {
    const int count = static_cast<int>(values.size()) / width;
    const Rows rows{buffers.emplace_back(Must(device->Allocate(int64_t{count} * (width + gap))))->data, count, width,
                    width + gap};
    device->Write(values, rows);
    return rows;
  }

  std::vector<float> Download(Rows rows) const {
    std::vector<float> values(int64_t{rows.count} * rows.width);
    EXPECT_OK(device->Read(rows, values));
    return values;
  }

  // Sends `values` to the next stage, as StageRunner does.
  Status Send(const std::vector<float>& values) const {
    ASSIGN_OR_RETURN(const std::span<float> send_buffer, routes->next()->SendBuffer());
    std::ranges::copy(values, send_buffer.begin());
    routes->next()->Send({.nccl_floats = std::ssize(values)});
    return routes->status();
  }

  StatusOr<std::vector<float>> Receive(int64_t floats) const {
    ASSIGN_OR_RETURN(const std::span<const float> received, routes->Receive(floats));
    return std::vector(received.begin(), received.end());
  }

  std::unique_ptr<Device> device;
  std::vector<std::unique_ptr<Buffer>> buffers;
  std::unique_ptr<Exchange> group;
  nccl::UniqueIds unique_ids;
  RecordingLink steps;
  nccl::RouteOptions options;
  std::stop_source stop;
  std::unique_ptr<Routes> routes;
};

void AwaitTrue(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  while (!holds() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
  EXPECT_TRUE(holds());
}

class NcclTest : public testing::Test {
 protected:
  NcclTest() { setenv("FAKE_NCCL_FOLDER", folder_.path().c_str(), 1); }

  void TearDown() override {
    workers_.clear();
    EXPECT_EQ(fake_nccl::LiveCommunicators(), 0);
  }

  virtual std::unique_ptr<Device> NewDevice() { return std::make_unique<StreamingCpu>(); }

  // Creates the workers. `stages` has each stage's number of members.
  void Arrange(const std::vector<int>& stages) {
    workers_.clear();
    for (int stage = 0; stage < std::ssize(stages); ++stage) {
      const int size = stages[stage];
      const int next_members = stage + 1 < std::ssize(stages) ? stages[stage + 1] : 0;
      const size_t first_of_next = workers_.size() + size;
      auto exchanges = size == 1 ? std::vector<std::unique_ptr<Exchange>>(1) : Must(ExchangesInProcess(size));
      for (int member = 0; member < size; ++member) {
        Worker& worker = workers_.emplace_back();
        worker.device = NewDevice();
        worker.group = std::move(exchanges[member]);
        worker.options = {.routes = {stage > 0, size > 1, member == 0 && next_members > 0, stage},
                          .share = {.member = member, .parts = std::vector<int>(size, 1)},
                          .sizes = {kLargest, kLargest, kLargest},
                          .unique_ids = &worker.unique_ids,
                          .group = worker.group.get(),
                          .next = &worker.steps,
                          .next_members = next_members,
                          .send_unique_id = [=, this](const NcclUniqueId& unique_id) {
                            for (int i = 0; i < next_members; ++i)
                              workers_[first_of_next + i].unique_ids.Post(unique_id);
                          }};
      }
    }
  }

  // Runs `work` for all workers at once, each on its own thread.
  void OnAll(const std::function<void(Worker&)>& work) {
    std::vector<std::jthread> threads;
    for (Worker& worker : workers_) threads.emplace_back(work, std::ref(worker));
  }

  // Begins a new epoch.
  void Connect() {
    for (Worker& worker : workers_) {
      worker.routes.reset();
      worker.stop = {};
      ++worker.options.epoch;
    }
    OnAll([](Worker& worker) { worker.routes = Must(Open(worker)); });
  }

  static StatusOr<std::unique_ptr<Routes>> Open(Worker& worker) {
    return Routes::Open(*worker.device, worker.options, worker.stop.get_token());
  }

  void ExpectTheHostsSums(int members) {
    struct Shape {
      int count, gap;
      std::vector<int> widths;
    };
    Arrange({members});
    Connect();
    for (const Shape& shape : {Shape{1, 0, {1}},
                               {1, 5, {256}},
                               {3, 0, {70}},
                               {3, 9, {70}},
                               {2, 3, {33, 0, 5}},
                               {1, 0, {kNcclShortSumFloats}},
                               {7, 0, {9363}},
                               {3, 1, {kLargest / 3 - 1, 1}}}) {
      OnAll([&](Worker& worker) {
        std::vector<Rows> parts;
        std::vector<std::vector<float>> expected;
        for (const int width : shape.widths) {
          expected.push_back(RandomFloats(shape.count * width, 100 * width + worker.options.share.member));
          parts.push_back(width == 0 ? Rows{nullptr, shape.count} : worker.Upload(expected.back(), width, shape.gap));
          EXPECT_OK(worker.group->Add(expected.back()));
        }
        ASSERT_OK(worker.routes->exchange()->Add(parts));
        for (size_t i = 0; i < parts.size(); ++i) {
          EXPECT_TRUE(worker.Download(parts[i]) == expected[i]) << members << " members, " << parts[i].width << " wide";
        }
      });
    }
  }

  void ExpectCollected() {
    const std::vector<Slice> columns = {{0, 5}, {5, 0}, {5, 12}, {17, 3}};
    const std::vector<float> whole = RandomFloats(3 * 20, 1);
    Arrange({4});
    Connect();
    OnAll([&](Worker& worker) {
      const Slice own = columns[worker.options.share.member];
      std::vector<float> values = whole;
      for (int i = 0; i < std::ssize(values); ++i) values[i] *= i % 20 >= own.first && i % 20 < own.end();
      const Rows rows = worker.Upload(values, 20, 4);
      ASSERT_OK(worker.routes->exchange()->Collect(rows, columns));
      EXPECT_EQ(worker.Download(rows), worker.options.share.member == 0 ? whole : values);
    });
  }

  TempDir folder_;
  std::deque<Worker> workers_;
};

TEST_F(NcclTest, SumsHaveTheBitsOfTheHostsExchange) {
  for (const int members : {2, 3, 5, 8}) ExpectTheHostsSums(members);
}

TEST_F(NcclTest, TheLeaderCollectsEveryMembersColumns) { ExpectCollected(); }

TEST_F(NcclTest, ALongSumSendsEachValueLessThanTwice) {
  Arrange({4});
  Connect();
  OnAll([](Worker& worker) {
    const Rows rows = worker.Upload(std::vector<float>(kLargest), 256, 0);
    ASSERT_OK(worker.routes->exchange()->Add({&rows, 1}));
    EXPECT_EQ(worker.routes->TakeExchangedBytes(), 4 * kLargest * 3 / 2);
  });
}

TEST_F(NcclTest, EveryMemberOfTheNextStageReceivesEachStepInOrder) {
  Arrange({2, 3, 1, 2});
  Connect();
  OnAll([](Worker& worker) {
    for (const int floats : {1, 700, int{kLargest}, 3, 256}) {
      const NcclRoutes& routes = worker.options.routes;
      EXPECT_TRUE(!routes.in || Must(worker.Receive(floats)) == RandomFloats(floats, routes.stage - 1));
      EXPECT_OK(routes.out ? worker.Send(RandomFloats(floats, routes.stage)) : OkStatus());
    }
  });
}

TEST_F(NcclTest, AStageRunsAheadOfTheNextUntilItsBuffersAreFull) {
  Arrange({1, 1});
  Connect();
  for (int step = 0; step < kNcclSendBuffers; ++step) ASSERT_OK(workers_[0].Send(RandomFloats(9, step)));
  workers_[0].routes->next()->Send({});  // one without activations needs no buffer
  EXPECT_EQ(workers_[0].steps.sent.size(), kNcclSendBuffers + 1);

  auto last = std::async(std::launch::async, [&] { return workers_[0].Send(RandomFloats(9, kNcclSendBuffers)); });
  EXPECT_EQ(last.wait_for(50ms), std::future_status::timeout);
  for (int step = 0; step <= kNcclSendBuffers; ++step) EXPECT_EQ(Must(workers_[1].Receive(9)), RandomFloats(9, step));
  EXPECT_OK(last.get());
}

TEST_F(NcclTest, MoreActivationsThanAStepHoldsAreRefused) {
  Arrange({1, 1});
  Connect();
  EXPECT_THAT(workers_[1].Receive(kLargest + 1), FailsWith("has room for"));
  EXPECT_THAT(workers_[1].Receive(-1), FailsWith("has room for"));
  EXPECT_THAT(workers_[0].Receive(1), FailsWith("has room for 0"));
}

TEST_F(NcclTest, EveryWaitForADeadPeerEndsWithTheEpochAndTheNextOneWorks) {
  Arrange({1, 2, 1});
  Worker& middle = workers_[1];
  const std::vector<float> values = RandomFloats(8, 1);
  const Rows rows = middle.Upload(values, 8, 0);
  const std::vector<std::function<Status()>> waits = {[&] { return middle.Receive(8).status(); },
                                                      [&] {
                                                        return middle.routes->exchange()->Add({&rows, 1});
                                                      },
                                                      [&]() -> Status {
                                                        while (true) RETURN_IF_ERROR(middle.Send(values));
                                                      }};
  for (const auto& wait : waits) {
    Connect();
    auto outcome = std::async(std::launch::async, wait);
    EXPECT_EQ(outcome.wait_for(50ms), std::future_status::timeout);
    middle.stop.request_stop();
    EXPECT_EQ(outcome.get().code(), StatusCode::kUnavailable);
    for (const auto& later : waits) EXPECT_EQ(later().code(), StatusCode::kUnavailable);
  }
  Connect();
  ASSERT_OK(middle.Send(values));
  EXPECT_EQ(Must(workers_[3].Receive(8)), values);
}

TEST_F(NcclTest, ANetworkErrorReleasesAThreadThatWaitsForTheDevice) {
  Arrange({1, 1});
  Connect();
  void* const stream = workers_[1].cpu().deferred = fake_nccl::NewStream();
  ASSERT_OK(workers_[1].routes->Receive(8));
  EXPECT_FALSE(fake_nccl::IsIdle(stream));
  fake_nccl::BreakNetwork();
  AwaitTrue([&] { return fake_nccl::IsIdle(stream); });
  EXPECT_THAT(workers_[1].routes->status(), FailsWith("NCCL failed: remote error"));

  AwaitTrue([] { return fake_nccl::LiveCommunicators() == 0; });
  workers_[0].routes->next()->Send({.nccl_floats = 8});
  EXPECT_TRUE(workers_[0].steps.sent.empty()) << "a step was announced without its activations";
}

TEST_F(NcclTest, AMemberWhoseDeviceHasFailedSendsNoTerms) {
  Arrange({2});
  Connect();
  workers_[1].cpu().failure = Error(StatusCode::kInternal, "out of memory");
  const Rows rows = workers_[1].Upload({1, 2}, 2, 0);
  EXPECT_THAT(workers_[1].routes->exchange()->Add({&rows, 1}), FailsWith("out of memory"));
}

TEST_F(NcclTest, AMembersStepCountsOnlyIfNoOtherHasAborted) {
  Arrange({3});
  Connect();
  OnAll([](Worker& worker) { EXPECT_OK(worker.routes->Confirm()); });

  workers_[2].stop.request_stop();
  AwaitTrue([&] { return !workers_[2].routes->status().ok(); });
  EXPECT_THAT(workers_[2].routes->Confirm(), FailsWith("stopped"));
  workers_[2].group->Abort();
  OnAll([](Worker& worker) {
    EXPECT_EQ(worker.routes->status().ok(), worker.options.share.member != 2);
    EXPECT_EQ(worker.routes->Confirm().code(), StatusCode::kUnavailable) << worker.options.share.member;
  });
}

TEST_F(NcclTest, ConnectingToAPeerThatNeverComesHasADeadline) {
  for (const int present : {0, 1}) {
    Arrange({1, 1});
    workers_[present].options.timeout = 0s;
    EXPECT_THAT(Open(workers_[present]), FailsWith("NCCL did not connect within 0 s"));
  }
}

TEST_F(NcclTest, ConnectingEndsWithTheEpoch) {
  Arrange({1, 1});
  auto outcome = std::async(std::launch::async, [&] { return Open(workers_[0]).status(); });
  AwaitTrue([] { return fake_nccl::LiveCommunicators() == 1; });
  workers_[0].stop.request_stop();
  EXPECT_THAT(outcome.get(), FailsWith("stopped"));
}

TEST_F(NcclTest, AnIdOfTheWrongLengthIsRefused) {
  Arrange({1, 1});
  workers_[1].unique_ids.Post({0, "short"});
  EXPECT_THAT(Open(workers_[1]), FailsWith("an id of 5 bytes"));
}

TEST(NcclUniqueIds, AreKeptForTheLatestEpochAlone) {
  nccl::UniqueIds unique_ids;
  EXPECT_EQ(unique_ids.For(0), std::nullopt);
  unique_ids.Post({5, "early"});
  unique_ids.Post({4, "late"});
  EXPECT_EQ(unique_ids.For(4), std::nullopt);
  EXPECT_EQ(unique_ids.For(5), "early");
}

// The fake NCCL reads the device's memory from the host, which only an emulated GPU allows.
class NcclOnEmulatedCuda : public NcclTest {
 protected:
  void SetUp() override {
    if (!CARAVAN_EMULATED) GTEST_SKIP() << "needs a build with CARAVAN_CUDA=EMULATED";
  }

  std::unique_ptr<Device> NewDevice() override { return Must(MakeCudaDevice({})); }
};

TEST_F(NcclOnEmulatedCuda, SumsHaveTheBitsOfTheHostsExchange) { ExpectTheHostsSums(3); }

TEST_F(NcclOnEmulatedCuda, TheLeaderCollectsEveryMembersColumns) { ExpectCollected(); }

}  // namespace
}  // namespace caravan::test
