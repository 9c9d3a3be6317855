// Conversions between JSON and a template's values.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string_view>

#include "coordinator/text/jinja/value.h"

namespace caravan::text::jinja {

// A string is trusted if `trusted` is set or it is one of `trusted_words`.
Value FromJson(const nlohmann::ordered_json& json, bool trusted, std::span<const std::string_view> trusted_words);

// The `from_json` filter, with which llama.cpp's DeepSeek templates parse a tool call's arguments. It takes only an
// object, whose strings are never trusted.
Value FromJsonFilter(const Value& text, const Arguments& arguments);

// The `tojson` filter of transformers. Its result is never trusted.
Value ToJsonFilter(const Value& value, const Arguments& arguments);

}  // namespace caravan::text::jinja
