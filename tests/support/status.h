// Assertions on Status and StatusOr.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <utility>

#include "base/status.h"

namespace caravan::test {

inline const Status& StatusOf(const Status& status) { return status; }

template <class T>
const Status& StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// The value of a result that the test cannot go on without.
template <class T>
T Must(StatusOr<T> result) {
  if (!result.ok()) {
    ADD_FAILURE() << result.status();
    std::abort();
  }
  return *std::move(result);
}

// A failure whose message holds this text.
MATCHER_P(FailsWith, text, "fails with \"" + std::string(text) + "\"") {
  *result_listener << StatusOf(arg).ToString();
  return !StatusOf(arg).ok() && Message(StatusOf(arg)).find(text) != std::string::npos;
}

}  // namespace caravan::test

#define EXPECT_OK(...) EXPECT_EQ(::caravan::test::StatusOf(__VA_ARGS__), ::caravan::OkStatus())
#define ASSERT_OK(...) ASSERT_EQ(::caravan::test::StatusOf(__VA_ARGS__), ::caravan::OkStatus())
