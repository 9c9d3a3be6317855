// Errors. Whatever comes from outside fails through a Status; a broken invariant aborts, in release builds too.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

namespace caravan {

using absl::OkStatus;
using absl::Status;
using absl::StatusCode;
using absl::StatusOr;

// A message gives the place, the value and the remedy.
template <class... Args>
Status Error(StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

// The common case: a file, setting or request is wrong.
template <class... Args>
Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return Error(StatusCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

// "`action`: " and the description of errno.
Status SystemError(std::string_view action);

// `status` with "`place`: " before its message. Success stays success.
Status At(std::string_view place, const Status& status);

inline std::string_view Message(const Status& status) { return {status.message().data(), status.message().size()}; }

[[noreturn]] void CheckFailed(const char* file, int line, const char* condition);

}  // namespace caravan

#define CARAVAN_CHECK(...)                                      \
  (__builtin_expect(static_cast<bool>(__VA_ARGS__), 1) ? void() \
                                                       : ::caravan::CheckFailed(__FILE__, __LINE__, #__VA_ARGS__))

#define RETURN_IF_ERROR(...)                                                      \
  do {                                                                            \
    if (::caravan::Status failure = (__VA_ARGS__); !failure.ok()) return failure; \
  } while (false)

#define CARAVAN_JOIN_TOKENS(a, b) a##b
#define CARAVAN_JOIN(a, b) CARAVAN_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define CARAVAN_ASSIGN_OR_RETURN(result, target, ...)  \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, ...) CARAVAN_ASSIGN_OR_RETURN(CARAVAN_JOIN(result_, __LINE__), target, __VA_ARGS__)
