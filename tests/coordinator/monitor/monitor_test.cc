#include "coordinator/monitor/monitor.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/log.h"

namespace caravan {
namespace {

using namespace coordinator;
using namespace monitor;

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Update Tokens(size_t count) { return {.tokens = std::vector<ScoredToken>(count)}; }

auto HasLine(const std::string& line) { return HasSubstr("\n" + line + "\n"); }

class MonitorTest : public testing::Test {
 protected:
  ~MonitorTest() override { StartLogging("test", LogLevel::kWarning); }

  std::unique_ptr<RequestRecord> Ask(int64_t prompt_tokens) {
    std::unique_ptr<RequestRecord> record = monitor_.Record("/v1/messages");
    record->AddSequence(prompt_tokens);
    return record;
  }

  // Tokens and seconds.
  std::pair<int, double> Measured(const char* work) const {
    const nlohmann::ordered_json pace = monitor_.Describe({}).at("measured").at(work);
    return {pace.at("tokens").get<int>(), pace.at("seconds").get<double>()};
  }

  static std::string LogOf(const std::function<void()>& action) {
    StartLogging("test", LogLevel::kInfo);
    testing::internal::CaptureStderr();
    action();
    return testing::internal::GetCapturedStderr();
  }

  std::chrono::steady_clock::time_point now_;
  Monitor monitor_{[this] { return now_; }};
};

TEST_F(MonitorTest, TimesARequestAndLogsItOnce) {
  auto record = Ask(1000);
  now_ += 1s;
  record->Observe(0, {.cached_tokens = 600, .prompt_done = 800});
  EXPECT_EQ(Measured("prefill"), std::pair(200, 1.0));
  now_ += 1s;
  record->Observe(0, Tokens(1));
  now_ += 250ms;
  record->Observe(0, Tokens(1));
  now_ += 250ms;
  record->Observe(0, Tokens(4));
  const std::string log = LogOf([&] {
    record->Finish(FinishReason::kLength);
    record.reset();
  });

  EXPECT_THAT(log, HasSubstr("request route=/v1/messages outcome=length seconds=2.500 prompt_tokens=1000 "
                             "cached_tokens=600 new_tokens=6 first_token_seconds=2.000 tokens_per_second=10.0\n"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 1);
  EXPECT_EQ(Measured("prefill"), std::pair(400, 2.0));
  EXPECT_EQ(Measured("decode"), std::pair(5, 0.5));
  EXPECT_THAT(monitor_.Metrics({}),
              AllOf(HasLine(R"(caravan_requests_total{outcome="length",route="/v1/messages"} 1)"),
                    HasLine("caravan_first_token_seconds_sum 2"), HasLine("caravan_request_seconds_sum 2.5"),
                    HasLine(R"(caravan_inter_token_seconds_bucket{le="0.15"} 4)"),
                    HasLine(R"(caravan_inter_token_seconds_bucket{le="0.25"} 5)"), Not(HasSubstr("cancelled"))));
}

TEST_F(MonitorTest, PromptsReadTogetherShareTheirTimeAndIdleTimeIsLeftOut) {
  const auto first = Ask(100);
  const auto second = Ask(300);
  now_ += 1s;
  first->Observe(0, Tokens(1));
  now_ += 3s;
  second->Observe(0, Tokens(1));
  now_ += 1h;
  const auto scored = Ask(100);
  now_ += 1s;
  scored->Observe(0, {.finish = FinishReason::kLength});
  EXPECT_EQ(Measured("prefill"), std::pair(500, 5.0));
}

TEST_F(MonitorTest, EachSequenceOfARequestHasItsOwnGaps) {
  const auto record = Ask(10);
  record->AddSequence(10);
  for (const size_t sequence : {0, 1, 0, 1}) {
    now_ += 1s;
    record->Observe(sequence, Tokens(1));
  }
  EXPECT_EQ(Measured("decode"), std::pair(2, 4.0));
  EXPECT_THAT(monitor_.Metrics({}), HasLine("caravan_first_token_seconds_count 1"));
}

TEST_F(MonitorTest, AFailureIsLoggedByItsKindAndWithoutItsMessage) {
  const std::string log = LogOf([&] {
    Ask(1)->Fail(Invalid("the private text"));
    Ask(1)->Fail(Error(StatusCode::kResourceExhausted, "the private text"));
    Ask(1);
  });
  EXPECT_THAT(log, AllOf(HasSubstr("outcome=invalid "), HasSubstr("outcome=overloaded "),
                         HasSubstr("outcome=cancelled "), Not(HasSubstr("private"))));
}

TEST_F(MonitorTest, ARecordMayOutliveItsMonitor) {
  auto record = Monitor().Record("/v1/responses");
  EXPECT_THAT(LogOf([&] { record.reset(); }), HasSubstr("route=/v1/responses outcome=cancelled"));
}

TEST_F(MonitorTest, MetricsGiveTheClustersCountsAndOnlyWhatEachWorkerHas) {
  ClusterStatus cluster = {.state = ClusterState::kReady, .model = "a \"model\"\n", .waiting = 3};
  cluster.plan.pages = 10;
  cluster.free_pages = 7;
  cluster.cached_pages = 2;
  cluster.tokens = {.prompt = 50, .cached = 30, .from_disk = 10, .drafted = 8, .accepted = 6};
  cluster.plan.workers = {{.name = "a-0", .node = "a"}, {.name = "b-0", .node = "b", .stage = 1}};
  cluster.plan.workers[1].spec.disk_cache.folder = "cache";
  cluster.workers = {{.pid = 1, .pipeline_bytes = 4096, .busy = 1500ms}, {.disk = {.held_bytes = 77}}};

  const std::string metrics = monitor_.Metrics(cluster);
  for (const std::string& line : std::vector<std::string>{
           R"(caravan_state{state="ready"} 1)",
           R"(caravan_state{state="starting"} 0)",
           R"(caravan_model_info{model="a \"model\"\n"} 1)",
           "caravan_sequences_waiting 3",
           "caravan_prompt_tokens_total 80",
           "caravan_cached_tokens_total 30",
           "caravan_disk_tokens_total 10",
           "caravan_accepted_tokens_total 6",
           fmt::format(R"(caravan_cache_tokens{{use="running"}} {})", 3 * kPageTokens),
           fmt::format(R"(caravan_cache_tokens{{use="empty"}} {})", 5 * kPageTokens),
           R"(caravan_worker_busy_seconds_total{node="a",stage="0",worker="a-0"} 1.5)",
           R"(caravan_worker_pipeline_sent_bytes_total{node="a",stage="0",worker="a-0"} 4096)",
           R"(caravan_worker_up{node="b",stage="1",worker="b-0"} 0)",
           R"(caravan_worker_disk_cache_bytes{node="b",stage="1",worker="b-0"} 77)",
       }) {
    EXPECT_THAT(metrics, HasLine(line));
  }
  EXPECT_THAT(metrics, AllOf(Not(HasSubstr(R"(disk_cache_bytes{node="a")")), Not(HasSubstr("group_sent"))));
}

}  // namespace
}  // namespace caravan
