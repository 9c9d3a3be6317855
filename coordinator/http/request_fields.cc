#include "coordinator/http/request_fields.h"

#include <absl/strings/cord.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "coordinator/http/api_limits.h"

namespace caravan {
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

bool IsNumberIn(const Json& value, double least, double most) {
  return value.is_number() && value.get<double>() >= least && value.get<double>() <= most;
}

// 16.0 counts, since some languages cannot write it otherwise.
bool IsIntegerIn(const Json& value, int least, int most) {
  return IsNumberIn(value, least, most) && std::trunc(value.get<double>()) == value.get<double>();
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

std::string FailedField(const Status& status) {
  return std::string(status.GetPayload(kFieldPayload).value_or(absl::Cord()));
}

std::string FailureCode(const Status& status) {
  return std::string(status.GetPayload(kCodePayload).value_or(absl::Cord()));
}

const Json* Fields::Find(std::string_view name) const {
  const auto found = object_->find(std::string(name));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Fields::ReadBool(std::string_view name, bool& target) {
  if (const Json* value = Find(name)) ReadBool(name, *value, target);
}

void Fields::ReadNumber(std::string_view name, float& target, double least, double most) {
  if (const Json* value = Find(name)) ReadNumber(name, *value, target, least, most);
}

void Fields::ReadInteger(std::string_view name, int& target, int least, int most) {
  if (const Json* value = Find(name)) ReadInteger(name, *value, target, least, most);
}

void Fields::ReadBool(std::string_view place, const Json& value, bool& target) {
  if (!value.is_boolean()) return Reject(place, value, "true or false");
  target = value.get<bool>();
}

void Fields::ReadNumber(std::string_view place, const Json& value, float& target, double least, double most) {
  if (!IsNumberIn(value, least, most)) return Reject(place, value, fmt::format("a number from {} to {}", least, most));
  target = value.get<float>();
}

void Fields::ReadInteger(std::string_view place, const Json& value, int& target, int least, int most) {
  if (!IsIntegerIn(value, least, most)) {
    return Reject(place, value, fmt::format("a whole number from {} to {}", least, most));
  }
  target = value.get<int>();
}

std::vector<TokenId> Fields::ReadTokens(std::string_view place, const Json& value, int vocabulary) {
  if (!value.is_array()) {
    Reject(place, value, "a list of token ids");
    return {};
  }
  std::vector<TokenId> tokens;
  for (const Json& token : value) {
    if (!IsIntegerIn(token, 0, vocabulary - 1)) {
      Reject(fmt::format("{}[{}]", place, tokens.size()), token,
             fmt::format("a token id from 0 to {}", vocabulary - 1));
      return {};
    }
    tokens.push_back(token.get<TokenId>());
  }
  return tokens;
}

void Fields::Reject(std::string_view place, const Json& value, std::string_view expectation) {
  if (status_.ok()) Fail(place, fmt::format("expected {}, not {}", expectation, Describe(value)));
}

void Fields::Fail(std::string_view place, std::string_view problem) { status_.Update(FieldError(place, problem)); }

}  // namespace caravan
