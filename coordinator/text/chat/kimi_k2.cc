#include "coordinator/text/chat/kimi_k2.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "coordinator/text/chat/template_variables.h"
#include "coordinator/text/python_format.h"

namespace caravan::text {
namespace {

using Strings = std::vector<std::string>;

// Python's str() of a scalar.
std::string Printed(const Json& value) {
  if (value.is_string()) return StringOf(value);
  if (value.is_boolean()) return IsTrue(value) ? "True" : "False";
  return value.is_null() ? "None" : PythonJson(value);
}

// The `description` as lines of TypeScript comments, or "" if there is none.
std::string Description(const Json& described, const std::string& indent) {
  const std::string& text = StringOf(Member(described, "description"));
  std::string comment;
  if (text.empty()) return comment;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!line.empty()) comment.append(indent).append("// ").append(line.data(), line.size());
    comment += '\n';
  }
  return comment;
}

// The schema's description and then its limits, such as maxLength, as lines of TypeScript comments.
std::string Comments(const Json& schema, const std::string& indent) {
  const bool plain = !schema.contains("$ref") && !schema.contains("anyOf") && !schema.contains("enum");
  const std::string type = plain ? StringOf(Member(schema, "type")) : "";
  std::vector<const char*> keys;
  if (type == "string") keys = {"maxLength", "minLength", "pattern"};
  if (type == "number" || type == "integer") keys = {"maximum", "minimum"};
  if (type == "array") keys = {"maxItems", "minItems"};
  Strings limits;
  for (const char* key : keys) {
    if (schema.contains(key)) limits.push_back(fmt::format("{}: {}", key, Printed(Member(schema, key))));
  }
  return Description(schema, indent) + (limits.empty() ? "" : indent + "// " + absl::StrJoin(limits, ", ") + "\n");
}

// Python counts a boolean as an integer.
bool HasType(const Json& value, std::string_view type) {
  if (type == "string") return value.is_string();
  if (type == "boolean") return value.is_boolean();
  if (type == "integer") return value.is_number_integer() || value.is_boolean();
  return type != "number" || value.is_number() || value.is_boolean();
}

// Writes one function, whose keys are sorted, in TypeScript.
class TypeScriptWriter {
 public:
  // Returns nothing if one of its schemas cannot be written in TypeScript.
  std::optional<std::string> Declare(const Json& function) {
    const Json& parameters = Member(function, "parameters");
    std::string type = ObjectType(parameters, "");
    std::string text;
    if (refers_to_root_) {
      text = "interface parameters " + Braces(Fields(parameters, "  ", /*required_first=*/false), "") + "\n";
      type = "parameters";
    }
    // Writing a definition may find nested ones. This copy leaves them out, as Moonshot's tokenizer does.
    const auto definitions = definitions_;
    for (const auto& [name, schema] : definitions) {
      text += fmt::format("{}interface {} {}\n", Description(*schema, ""), name, Type(*schema, ""));
    }
    text += fmt::format("{}type {} = (_: {}) => any;\n", Description(function, ""), StringOf(Member(function, "name")),
                        type);
    return supported_ ? std::optional(text) : std::nullopt;
  }

 private:
  static std::string Braces(const Strings& entries, const std::string& indent) {
    return entries.empty() ? "{}" : fmt::format("{{\n{}\n{}}}", absl::StrJoin(entries, ",\n"), indent);
  }

  std::string Unsupported() {
    supported_ = false;
    return "";
  }

  std::string Type(const Json& schema, const std::string& indent) {
    if (schema.is_boolean()) return IsTrue(schema) ? "any" : "null";
    if (schema.is_object() && schema.empty()) return "any";
    if (schema.contains("$ref")) return Reference(StringOf(Member(schema, "$ref")));
    if (schema.contains("anyOf")) {
      return Union(Member(schema, "anyOf"), [&](const Json& member) { return Type(member, indent); });
    }
    if (schema.contains("enum")) return EnumType(schema);
    const Json& type = Member(schema, "type");
    if (type.is_array()) return Union(type, [&](const Json& member) { return BareType(StringOf(member)); });
    const std::string& name = StringOf(type);
    if (name == "object") return ObjectType(schema, indent);
    if (name == "array") return ArrayType(Member(schema, "items"), indent);
    return name.empty() ? Unsupported() : name == "integer" ? "number" : name;
  }

  std::string Union(const Json& members, const std::function<std::string(const Json&)>& write) {
    if (!members.is_array()) return Unsupported();
    Strings types;
    for (const Json& member : members) types.push_back(write(member));
    return absl::StrJoin(types, " | ");
  }

  std::string BareType(const std::string& name) {
    if (name == "integer") return "number";
    if (name == "object") return "{}";
    if (name == "array") return "Array<any>";
    return name == "string" || name == "number" || name == "boolean" || name == "null" ? name : Unsupported();
  }

  std::string Reference(const std::string& path) {
    if (path == "#") {
      refers_to_root_ = true;
      return "parameters";
    }
    const std::string name = path.substr(path.rfind('/') + 1);
    return path.starts_with("#/$defs/") && defined_.contains(name) ? name : Unsupported();
  }

  // An enum's `type` must be a single type, with or without "null".
  std::string EnumType(const Json& schema) {
    const Json& declared = Member(schema, "type");
    std::string type = StringOf(declared);
    if (declared.is_array()) {
      Strings names;
      for (const Json& name : declared) names.push_back(StringOf(name));
      if (names.size() == 2 && names[0] == "null") std::swap(names[0], names[1]);
      if (names.size() != 1 && (names.size() != 2 || names[1] != "null")) return Unsupported();
      type = names[0];
    }
    return Union(Member(schema, "enum"), [&](const Json& value) {
      if (!value.is_null() && !HasType(value, type)) return Unsupported();
      return value.is_string() ? '"' + StringOf(value) + '"' : Printed(value);
    });
  }

  std::string ArrayType(const Json& item, const std::string& indent) {
    if (item.empty() || (item.is_boolean() && !IsTrue(item))) return "Array<any>";
    const std::string inner = indent + "  ";
    const std::string comments = Comments(item, inner);
    if (comments.empty()) return "Array<" + Type(item, indent) + ">";
    return fmt::format("Array<\n{}{}{}\n{}>", comments, inner, Type(item, inner), indent);
  }

  std::string ObjectType(const Json& schema, const std::string& indent) {
    for (const auto& [name, definition] : MembersOf(Member(schema, "$defs"))) {
      if (defined_.insert(name).second) definitions_.emplace_back(name, &definition);
    }
    const std::string inner = indent + "  ";
    Strings entries = Fields(schema, inner, /*required_first=*/true);
    if (const Json& others = Member(schema, "additionalProperties"); !others.is_null()) {
      const bool none = others.is_boolean() && !IsTrue(others);
      entries.push_back(inner + "[k: string]: " + (none ? "never" : Type(others, inner)));
    }
    return Braces(entries, indent);
  }

  Strings Fields(const Json& schema, const std::string& indent, bool required_first) {
    std::set<std::string> required;
    for (const Json& name : ElementsOf(Member(schema, "required"))) required.insert(StringOf(name));
    Strings first;
    Strings last;
    for (const auto& [name, field] : MembersOf(Member(schema, "properties"))) {
      std::string text = Comments(field, indent);
      if (const Json& value = Member(field, "default"); !value.is_null()) {
        text += fmt::format("{}// Default: {}\n", indent, value.is_boolean() ? Printed(value) : PythonJson(value));
      }
      const bool optional = !required.contains(name);
      text += fmt::format("{}{}{}: {}", indent, name, optional ? "?" : "", Type(field, indent));
      (optional && required_first ? last : first).push_back(std::move(text));
    }
    first.insert(first.end(), last.begin(), last.end());
    return first;
  }

  std::vector<std::pair<std::string, const Json*>> definitions_;  // in the order met
  std::set<std::string> defined_;
  bool refers_to_root_ = false;
  bool supported_ = true;
};

// Returns "" if the tools cannot be written in TypeScript, and the template then declares them as JSON.
std::string DeclareTools(const Json& tools) {
  std::string functions;
  for (const Json& tool : tools) {
    if (StringOf(Member(tool, "type")) != "function" || !tool.contains("function")) continue;
    const std::optional<std::string> declaration = TypeScriptWriter().Declare(Member(tool, "function"));
    if (!declaration) return "";
    functions += *declaration;
  }
  return functions.empty() ? "" : "# Tools\n\n## functions\nnamespace functions {\n" + functions + "}\n";
}

Json WithSortedKeys(const Json& value) {
  if (value.is_primitive()) return value;
  Json sorted(value.type());
  for (const Json& element : ElementsOf(value)) sorted.push_back(WithSortedKeys(element));
  std::map<std::string, const Json*> members;
  for (const auto& [key, member] : MembersOf(value)) members[key] = &member;
  for (const auto& [key, member] : members) sorted[key] = WithSortedKeys(*member);
  return sorted;
}

}  // namespace

void PrepareForKimiK2(const Conversation& conversation, Json& template_variables) {
  const auto id = [](const ToolCall& call, size_t number) { return fmt::format("functions.{}:{}", call.name, number); };
  RewriteCallIds(conversation.messages, id, template_variables["messages"]);
  const Json& tools = template_variables["tools"] = WithSortedKeys(template_variables["tools"]);
  template_variables["tools_ts_str"] = DeclareTools(tools);
}

}  // namespace caravan::text
