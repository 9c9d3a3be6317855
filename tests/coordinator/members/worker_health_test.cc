#include "coordinator/members/workers/worker_health.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace caravan {
namespace {

using namespace coordinator;

using namespace std::chrono_literals;

// Records a failure, and returns how many milliseconds pass until the worker may be restarted.
int BackoffAfterFailure(WorkerHealth& health, bool persistent = false) {
  health.NoteFailure(Invalid("it has exited"), persistent);
  int waited = 0;
  for (; health.IsBackingOff(); ++waited) health.Elapse(1ms, /*connected=*/false);
  return waited;
}

TEST(WorkerHealth, RestartsTwiceAtOnceAndThenBacksOffUpToEightSeconds) {
  WorkerHealth health;
  std::vector<int> backoffs;
  for (int failure = 0; failure < 9; ++failure) backoffs.push_back(BackoffAfterFailure(health));
  EXPECT_THAT(backoffs, testing::ElementsAre(0, 0, 250, 500, 1000, 2000, 4000, 8000, 8000));
}

TEST(WorkerHealth, APersistentFailureSkipsTheImmediateRestarts) {
  WorkerHealth health;
  EXPECT_EQ(BackoffAfterFailure(health, /*persistent=*/true), 1000);
  EXPECT_EQ(BackoffAfterFailure(health, /*persistent=*/true), 2000);
}

TEST(WorkerHealth, ServingEndsACrashLoopButLoadingDoesNot) {
  WorkerHealth health;
  for (int failure = 0; failure < 4; ++failure) {
    EXPECT_FALSE(health.IsCrashLooping());
    BackoffAfterFailure(health);
  }
  health.NoteLoaded();
  EXPECT_TRUE(health.IsCrashLooping());
  health.NoteServing();
  EXPECT_FALSE(health.IsCrashLooping());
  EXPECT_EQ(BackoffAfterFailure(health), 0);
}

}  // namespace
}  // namespace caravan
