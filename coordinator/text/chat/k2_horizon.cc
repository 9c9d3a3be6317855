#include "coordinator/text/chat/k2_horizon.h"

#include "coordinator/text/chat/conversation.h"

namespace caravan {
namespace {

// An option of a choice that declares nothing may require what its parent declares.
void DeclareRequired(Json& schema, bool is_option) {
  if (!schema.is_object()) return;
  if (schema.contains("required") && !schema["required"].is_array()) schema.erase("required");
  const Json required = Member(schema, "required");
  const Json& declared = Member(schema, "properties");
  // Each name is looked for among all the others, so an object stays near the size that a body may give it.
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

CallSyntax PrepareForK2Horizon(Json& template_variables) {
  for (Json& tool : template_variables["tools"]) {
    Json& parameters = FunctionOf(tool)["parameters"];
    if (parameters.is_null()) parameters = {{"type", "object"}, {"properties", Json::object()}};
    DeclareRequired(parameters, false);
  }
  const Json& format = Member(template_variables, "tool_call_format");
  return format == "json"        ? CallSyntax::kHorizonJson
         : format == "xml_typed" ? CallSyntax::kHorizonTypedXml
                                 : CallSyntax::kHorizonXml;
}

}  // namespace caravan
