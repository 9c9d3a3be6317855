// Values as Python prints them, which is how models saw them in training.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace caravan::text {

struct JsonStyle {
  std::string_view comma = ", ";
  std::string_view colon = ": ";
  std::optional<int> indent;
  bool sort_keys = false;
  bool ascii = false;
};

inline constexpr JsonStyle kCompactSortedJson = {.comma = ",", .colon = ":", .sort_keys = true};

// json.dumps
std::string PythonJson(const nlohmann::ordered_json& value, const JsonStyle& style = {});

// repr
std::string PythonFloat(double number);
std::string PythonQuoted(std::string_view text);

}  // namespace caravan::text
