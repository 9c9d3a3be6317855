// Reading a request's JSON, with errors that name the field.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/vocabulary.h"

namespace caravan {

using Json = nlohmann::ordered_json;

// One object, within the limits on depth and keys.
StatusOr<Json> ParseBody(std::string_view body);

// Compact, and valid UTF-8 whatever its strings hold.
std::string Serialize(const Json& value);

// kInvalidArgument, saying "`field`: `problem`". `code` is a name for clients that handle this kind of error.
Status FieldError(std::string_view field, std::string_view problem, std::string_view code = {});

// What FieldError was given. Empty for another kind of failure.
std::string FailedField(const Status& status);
std::string FailureCode(const Status& status);

// Reads the fields of one object and remembers the first failure. A field that is absent, null or wrong leaves its
// target as it was.
class Fields {
 public:
  // `object` must outlive this.
  explicit Fields(const Json& object) : object_(&object) {}

  // Null for a field that is absent or null.
  const Json* Find(std::string_view name) const;

  void ReadBool(std::string_view name, bool& target);
  void ReadNumber(std::string_view name, float& target, double least, double most);
  void ReadInteger(std::string_view name, int& target, int least, int most);

  // The same for a value inside a field, which a failure calls `place`.
  void ReadBool(std::string_view place, const Json& value, bool& target);
  void ReadNumber(std::string_view place, const Json& value, float& target, double least, double most);
  void ReadInteger(std::string_view place, const Json& value, int& target, int least, int most);
  std::vector<TokenId> ReadTokens(std::string_view place, const Json& value, int vocabulary);

  // Records "`place`: expected `expectation`, not `value`".
  void Reject(std::string_view place, const Json& value, std::string_view expectation);
  void Fail(std::string_view place, std::string_view problem);

  const Status& status() const { return status_; }

 private:
  const Json* object_;
  Status status_;
};

}  // namespace caravan
