#include "coordinator/http/request_fields.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace caravan {
namespace {

bool IsNumberIn(const Json& value, double least, double most) {
  return value.is_number() && value.get<double>() >= least && value.get<double>() <= most;
}

// 16.0 counts, since some languages cannot write it otherwise.
bool IsIntegerIn(const Json& value, int least, int most) {
  return IsNumberIn(value, least, most) && std::trunc(value.get<double>()) == value.get<double>();
}

}  // namespace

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
  if (status_.ok()) status_ = Expected(place, expectation, value);
}

void Fields::Fail(std::string_view place, std::string_view problem) { status_.Update(FieldError(place, problem)); }

}  // namespace caravan
