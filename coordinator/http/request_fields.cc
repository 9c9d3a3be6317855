#include "coordinator/http/request_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "coordinator/text/json.h"

namespace caravan::http {
namespace {

const text::Json& OrNull(const text::Json* value) {
  static const text::Json null;
  return value ? *value : null;
}

bool IsNumberIn(const text::Json& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
}

// 16.0 counts as an integer, since some languages write every number so.
bool IsIntegerIn(const text::Json& value, int min, int max) {
  return IsNumberIn(value, min, max) && std::trunc(value.get<double>()) == value.get<double>();
}

}  // namespace

const text::Json* Fields::Find(std::string_view name) const {
  const auto found = object_->find(std::string(name));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Fields::ReadBool(std::string_view name, bool& target) {
  const text::Json* value = Find(name);
  if (!value) return;
  if (!value->is_boolean()) return Reject(name, *value, "true or false");
  target = value->get<bool>();
}

void Fields::ReadNumber(std::string_view name, float& target, double min, double max) {
  if (const text::Json* value = Find(name)) ReadNumber(name, *value, target, min, max);
}

void Fields::ReadInteger(std::string_view name, int& target, int min, int max) {
  const text::Json* value = Find(name);
  if (!value) return;
  if (!IsIntegerIn(*value, min, max)) {
    return Reject(name, *value, fmt::format("a whole number from {} to {}", min, max));
  }
  target = value->get<int>();
}

const std::string& Fields::String(std::string_view name) {
  const text::Json& value = OrNull(Find(name));
  if (!value.is_null() && !value.is_string()) Reject(name, value, "a string");
  return text::StringOf(value);
}

const std::string& Fields::Choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const text::Json& value = OrNull(Find(name));
  if (value.is_null() || std::ranges::count(choices, text::StringOf(value)) > 0) return text::StringOf(value);
  Reject(name, value, fmt::format("{}{}", choices.size() > 1 ? "one of " : "", fmt::join(choices, ", ")));
  return text::StringOf(OrNull(nullptr));
}

Fields Fields::Object(std::string_view name) {
  const text::Json& value = OrNull(Find(name));
  if (!value.is_null() && !value.is_object()) Reject(name, value, "an object");
  return Inner(name, value);
}

void Fields::ForEach(std::string_view name, const std::function<void(Fields&)>& visit) {
  const text::Json& list = OrNull(Find(name));
  if (!list.is_null() && !list.is_array()) return Reject(name, list, "a list");
  for (size_t i = 0; i < list.size() && status().ok(); ++i) {
    Fields item = Inner(fmt::format("{}[{}]", name, i), list[i]);
    if (!list[i].is_object()) return item.Reject({}, list[i], "an object");
    visit(item);
  }
}

void Fields::ReadNumber(std::string_view name, const text::Json& value, float& target, double min, double max) {
  if (!IsNumberIn(value, min, max)) return Reject(name, value, fmt::format("a number from {} to {}", min, max));
  target = value.get<float>();
}

std::vector<TokenId> Fields::ReadTokens(std::string_view name, const text::Json& value, int vocabulary) {
  if (!value.is_array()) {
    Reject(name, value, "a list of token ids");
    return {};
  }
  std::vector<TokenId> tokens;
  for (const text::Json& token : value) {
    if (!IsIntegerIn(token, 0, vocabulary - 1)) {
      Reject(fmt::format("{}[{}]", name, tokens.size()), token, fmt::format("a token id from 0 to {}", vocabulary - 1));
      return {};
    }
    tokens.push_back(token.get<TokenId>());
  }
  return tokens;
}

void Fields::Require(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (!Find(name)) Fail(name, "it is missing, and this API requires it");
  }
}

void Fields::RefuseUnsupported(const text::Json& table) {
  for (const auto& [name, harmless] : text::MembersOf(table)) {
    const text::Json* value = Find(name);
    if (value && std::find(harmless.begin(), harmless.end(), *value) == harmless.end()) {
      Fail(name, harmless.empty() ? "not supported; leave it out"
                                  : "not supported, except as " + text::Serialize(harmless.front()));
    }
  }
}

void Fields::Reject(std::string_view name, const text::Json& value, std::string_view expectation) {
  if (status().ok()) *status_ = text::Expected(Path(name), expectation, value);
}

void Fields::Fail(std::string_view name, std::string_view problem) {
  if (status().ok()) *status_ = text::FieldError(Path(name), problem);
}

std::string Fields::Path(std::string_view name) const {
  return fmt::format("{}{}{}", path_, path_.empty() || name.empty() ? "" : ".", name);
}

Fields Fields::Inner(std::string_view name, const text::Json& value) {
  Fields inner = *this;
  inner.object_ = &value;
  inner.path_ = Path(name);
  return inner;
}

}  // namespace caravan::http
