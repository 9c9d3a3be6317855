#include "coordinator/text/chat/k2_horizon.h"

namespace caravan::text {
namespace {

// Declares each property that a schema requires. An option of an anyOf or a oneOf that declares nothing is left alone,
// since it may require what its parent declares.
void DeclareRequired(Json& schema, bool is_option) {
  if (!schema.is_object()) return;
  if (schema.contains("required") && !schema["required"].is_array()) schema.erase("required");
  const Json required = Member(schema, "required");
  const Json& declared = Member(schema, "properties");
  // Adding a key to an ordered object takes linear time, so no more are added than a request's object may have.
  if ((declared.is_object() || declared.is_null()) && !(is_option && declared.empty()) &&
      required.size() <= kMaxJsonKeys) {
    for (const Json& name : required) schema["properties"].emplace(StringOf(name), Json::object());
  }
  for (const auto& item : schema.items()) {
    const std::string& key = item.key();
    const bool options = key == "anyOf" || key == "oneOf";
    if (key == "items" || key == "additionalProperties") DeclareRequired(item.value(), false);
    if (!options && key != "properties" && key != "patternProperties") continue;
    for (Json& inner : item.value()) DeclareRequired(inner, options);
  }
}

}  // namespace

void PrepareForK2Horizon(const Conversation& /*conversation*/, Json& template_variables) {
  for (Json& tool : template_variables["tools"]) {
    Json& parameters = FunctionOf(tool)["parameters"];
    if (parameters.is_null()) parameters = {{"type", "object"}, {"properties", Json::object()}};
    DeclareRequired(parameters, false);
  }
}

}  // namespace caravan::text
