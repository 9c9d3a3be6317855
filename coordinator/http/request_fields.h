// Reading the fields of a request.
#pragma once

#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/inference/types.h"
#include "base/status.h"
#include "coordinator/text/request_json.h"

namespace caravan::http {

// Reads the fields of one object, and remembers the first failure in it or in any object inside it. A field that is
// absent, null or wrong leaves its target as it was, or reads as empty.
class Fields {
 public:
  // `body` must outlive this.
  explicit Fields(const text::Json& body) : object_(&body), status_(std::make_shared<Status>()) {}

  // Null for a field that is absent or null.
  const text::Json* Find(std::string_view name) const;

  void ReadBool(std::string_view name, bool& target);
  void ReadNumber(std::string_view name, float& target, double min, double max);
  void ReadInteger(std::string_view name, int& target, int min, int max = std::numeric_limits<int>::max());
  const std::string& String(std::string_view name);
  const std::string& Choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Fields Object(std::string_view name);

  // Visits each object of a list, until something fails.
  void ForEach(std::string_view name, const std::function<void(Fields&)>& visit);

  // These read a `value` that the caller has already found. `name` is its name in errors.
  void ReadNumber(std::string_view name, const text::Json& value, float& target, double min, double max);
  std::vector<TokenId> ReadTokens(std::string_view name, const text::Json& value, int vocabulary);

  // Fails for each of these fields that is absent.
  void Require(std::initializer_list<std::string_view> names);

  // Fails if the object has an unsupported field. `table` maps each such field to its no-op values, which are accepted.
  void RefuseUnsupported(const text::Json& table);

  // Records "`name`: expected `expectation`, not `value`".
  void Reject(std::string_view name, const text::Json& value, std::string_view expectation);
  void Fail(std::string_view name, std::string_view problem);

  // Records `status` if it is the first failure.
  void Update(const Status& status) { status_->Update(status); }

  // The path of a field from the top of the request, such as "messages[2].content". Without `name`, this object's path.
  std::string Path(std::string_view name = {}) const;

  const text::Json& json() const { return *object_; }
  const Status& status() const { return *status_; }

 private:
  Fields Inner(std::string_view name, const text::Json& value);

  const text::Json* object_;
  std::string path_;
  std::shared_ptr<Status> status_;
};

}  // namespace caravan::http
