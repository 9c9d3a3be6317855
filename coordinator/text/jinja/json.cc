#include "coordinator/text/jinja/json.h"

#include <algorithm>

#include "coordinator/text/json.h"
#include "coordinator/text/python_format.h"

namespace caravan::text::jinja {
namespace {

constexpr int64_t kMaxIndent = 64;

Json ToJson(const Value& value) {
  SpendOnBytes(value.is(Kind::kString) ? value.str().size() : sizeof(Json) * 8);
  switch (value.kind()) {
    case Kind::kNone:
      return nullptr;
    case Kind::kBool:
      return value.Truthy();
    case Kind::kInt:
      return value.integer();
    case Kind::kFloat:
      return value.number();
    case Kind::kString:
      return value.str();
    case Kind::kList: {
      Json array = Json::array();
      for (const Value& element : value.list()) array.push_back(ToJson(element));
      return array;
    }
    case Kind::kDict: {
      Json::object_t object;
      object.reserve(value.dict().size());
      for (const auto& [key, member] : value.dict()) object.emplace_back(ToText(key).str(), ToJson(member));
      return object;
    }
    default:
      value.FailAsNot("something that JSON can hold");
  }
}

}  // namespace

Value FromJson(const Json& json, bool trusted, std::span<const std::string_view> trusted_words) {
  const auto text = [&](const std::string& string) {
    const bool known = std::find(trusted_words.begin(), trusted_words.end(), string) != trusted_words.end();
    return Value(trusted || known ? MarkedText::Trusted(string) : MarkedText::Plain(string));
  };
  if (json.is_string()) return text(StringOf(json));
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number_unsigned() && json.get<int64_t>() < 0) return Value::Float(json.get<double>());
  if (json.is_number_integer()) return Value::Int(json.get<int64_t>());
  if (json.is_number()) return Value::Float(json.get<double>());
  if (json.is_array()) {
    List list;
    for (const Json& element : json) list.push_back(FromJson(element, trusted, trusted_words));
    return Value(std::move(list));
  }
  if (!json.is_object()) return Value::None();
  Dict dict;
  for (const auto& [key, member] : MembersOf(json)) {
    dict.emplace_back(text(key), FromJson(member, trusted, trusted_words));
  }
  return Value(std::move(dict));
}

Value FromJsonFilter(const Value& text, const Arguments& /*arguments*/) {
  // Parsing an object takes time quadratic in its keys, and each key comes with a colon.
  const size_t colons = std::ranges::count(text.str(), ':');
  Spend(text.str().size() / 4 + colons * std::min(colons, kMaxJsonKeys) / 16);
  const StatusOr<Json> object = ParseBody(text.str());
  if (!object.ok()) {
    Fail("from_json takes a JSON object, at most {} levels deep and {} keys wide", kMaxJsonDepth, kMaxJsonKeys);
  }
  return FromJson(*object, /*trusted=*/false, {});
}

Value ToJsonFilter(const Value& value, const Arguments& arguments) {
  JsonStyle style{.sort_keys = arguments.Get(3, "sort_keys").Truthy(),
                  .ascii = arguments.Get(0, "ensure_ascii").Truthy()};
  if (const Value indent = arguments.Get(1, "indent"); !indent.is_nullish()) {
    style.indent = static_cast<int>(std::clamp<int64_t>(indent.integer(), 0, kMaxIndent));
    style.comma = ",";
  }
  const Value separators = arguments.Get(2, "separators");
  if (!separators.is_nullish()) {
    const List& pair = separators.list();
    if (pair.size() != 2 || pair[0].str().size() + pair[1].str().size() > kMaxIndent) {
      Fail("tojson takes two short separators");
    }
    style.comma = pair[0].str();
    style.colon = pair[1].str();
  }
  return Value(MarkedText::Plain(PythonJson(ToJson(value), style)));
}

}  // namespace caravan::text::jinja
