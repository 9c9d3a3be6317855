#include "coordinator/text/request_json.h"

#include <absl/strings/cord.h>
#include <nlohmann/json.hpp>

#include <vector>

namespace caravan::text {
namespace {

constexpr const char* kFieldPayload = "caravan/field";
constexpr const char* kCodePayload = "caravan/code";

std::string Shorten(std::string_view text, size_t most_bytes) {
  return text.size() <= most_bytes ? std::string(text) : fmt::format("{}...", text.substr(0, most_bytes));
}

// Checks syntax and limits without building anything, and knows in which field it is.
class BodyChecker final : public nlohmann::json_sax<Json> {
 public:
  const Status& status() const { return status_; }

  bool null() override { return EndValue(); }
  bool boolean(bool /*value*/) override { return EndValue(); }
  bool number_integer(number_integer_t /*value*/) override { return EndValue(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return EndValue(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return EndValue(); }
  bool string(string_t& /*value*/) override { return EndValue(); }
  bool binary(binary_t& /*value*/) override { return EndValue(); }
  bool start_object(size_t /*size*/) override { return Enter(); }
  bool start_array(size_t /*size*/) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }

  bool key(string_t& name) override {
    if (keys_.size() == 1) field_ = Shorten(name, 64);
    return ++keys_.back() <= kMaxJsonKeys || Fail(fmt::format("an object has over {} keys", kMaxJsonKeys));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view reason = error.what();  // "[its id] the reason; last read: 'the whole token'"
    reason = reason.substr(0, reason.find("; last read")).substr(reason.find("] ") + 2);
    return Fail("not valid JSON: " + Shorten(reason, 200));
  }

 private:
  bool Enter() {
    keys_.push_back(0);
    return keys_.size() <= kMaxJsonDepth || Fail(fmt::format("JSON is nested over {} levels deep", kMaxJsonDepth));
  }

  bool Leave() {
    keys_.pop_back();
    return EndValue();
  }

  bool EndValue() {
    if (keys_.size() <= 1) field_.clear();
    return true;
  }

  bool Fail(std::string_view problem) {
    status_ = field_.empty() ? Invalid("the body: {}", problem) : FieldError(field_, problem);
    return false;
  }

  std::vector<size_t> keys_;  // how many each open object or array has had
  std::string field_;
  Status status_;
};

std::string Describe(const Json& value) {
  if (value.is_object()) return "an object";
  if (value.is_array()) return fmt::format("a list of {}", value.size());
  return Shorten(Serialize(value), 40);
}

}  // namespace

StatusOr<Json> ParseBody(std::string_view body) {
  BodyChecker checker;
  if (!Json::sax_parse(body, static_cast<nlohmann::json_sax<Json>*>(&checker))) return checker.status();
  Json value = Json::parse(body);
  if (!value.is_object()) return Invalid("the body: expected a JSON object, not {}", Describe(value));
  return StatusOr<Json>(absl::in_place, std::move(value));
}

std::string Serialize(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Status FieldError(std::string_view field, std::string_view problem, std::string_view code) {
  Status status = Invalid("{}: {}", field, problem);
  status.SetPayload(kFieldPayload, absl::Cord(std::string(field)));
  status.SetPayload(kCodePayload, absl::Cord(std::string(code)));
  return status;
}

Status Expected(std::string_view field, std::string_view expectation, const Json& value) {
  return FieldError(field, value.is_null() ? fmt::format("expected {}, but it is missing", expectation)
                                           : fmt::format("expected {}, not {}", expectation, Describe(value)));
}

std::string FailedField(const Status& status) {
  return std::string(status.GetPayload(kFieldPayload).value_or(absl::Cord()));
}

std::string FailureCode(const Status& status) {
  return std::string(status.GetPayload(kCodePayload).value_or(absl::Cord()));
}

}  // namespace caravan::text
