// Looking into JSON of any shape without exceptions. It is slow to compile, so avoid it in headers.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "coordinator/text/request_json.h"

namespace caravan::text {

// Null if `object` is no object or lacks the key.
template <class AnyJson>
const AnyJson& Member(const AnyJson& object, const char* key) {
  static const AnyJson null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

// Empty for a value of another type.
template <class AnyJson>
const std::string& StringOf(const AnyJson& value) {
  static const std::string empty;
  return value.is_string() ? value.template get_ref<const std::string&>() : empty;
}

// Empty for a value of another type.
template <class AnyJson>
const typename AnyJson::object_t& MembersOf(const AnyJson& value) {
  static const typename AnyJson::object_t empty;
  return value.is_object() ? value.template get_ref<const typename AnyJson::object_t&>() : empty;
}

// Empty for a value of another type.
template <class AnyJson>
const typename AnyJson::array_t& ElementsOf(const AnyJson& value) {
  static const typename AnyJson::array_t empty;
  return value.is_array() ? value.template get_ref<const typename AnyJson::array_t&>() : empty;
}

template <class AnyJson>
bool IsTrue(const AnyJson& value) {
  return value.is_boolean() && value.template get<bool>();
}

}  // namespace caravan::text
