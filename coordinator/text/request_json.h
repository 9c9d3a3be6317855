// The JSON that clients send, and errors that name its fields.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/status.h"

namespace caravan::text {

using Json = nlohmann::ordered_json;

// Far above real use. Copying and printing JSON recurse, and parsing an object takes time quadratic in its keys.
inline constexpr size_t kMaxJsonDepth = 64;
inline constexpr size_t kMaxJsonKeys = 4096;

// One object, within those limits.
StatusOr<Json> ParseBody(std::string_view body);

// Compact, and valid UTF-8 whatever its strings hold.
std::string Serialize(const Json& value);

// kInvalidArgument, saying "`field`: `problem`". `code` is a name for clients that handle this kind of error.
Status FieldError(std::string_view field, std::string_view problem, std::string_view code = {});

// The FieldError "expected `expectation`, not `value`".
Status Expected(std::string_view field, std::string_view expectation, const Json& value);

// What FieldError was given. Empty for another kind of failure.
std::string FailedField(const Status& status);
std::string FailureCode(const Status& status);

}  // namespace caravan::text
