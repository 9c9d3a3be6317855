// Reading the fields of a request.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/vocabulary.h"
#include "coordinator/text/request_json.h"

namespace caravan {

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
