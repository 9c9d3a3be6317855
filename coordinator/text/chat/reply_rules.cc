#include "coordinator/text/chat/reply_rules.h"

#include <algorithm>
#include <set>

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/chat/reply_grammar.h"
#include "coordinator/text/grammar/grammar_constraint.h"
#include "coordinator/text/grammar/token_index.h"

namespace caravan {
namespace {

struct Schema {
  std::string name;  // a tool's
  std::string field;
  const Json* schema;
  bool strict = false;
};

// What a request asks of its reply, checked.
struct Demands {
  std::vector<Schema> tools;
  bool has_tools = false;  // even if none may be called
  bool must_call = false;
  bool parallel = true;
  std::optional<Schema> answer;
};

StatusOr<Schema> ReadSchema(const std::string& place, const Json& holder, const char* key, const Json& absent) {
  const Json& schema = Member(holder, key);
  const Json& strict = Member(holder, "strict");
  const std::string field = fmt::format("{}.{}", place, key);
  if (!schema.is_object() && !schema.is_boolean() && !schema.is_null()) return Expected(field, "a JSON Schema", schema);
  if (!strict.is_boolean() && !strict.is_null()) return Expected(place + ".strict", "true or false", strict);
  return Schema{StringOf(Member(holder, "name")), field, schema.is_null() ? &absent : &schema, IsTrue(strict)};
}

// Every syntax writes a name as it is.
bool IsToolName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxToolNameBytes && name.find_first_of("\"&<>\\") == std::string_view::npos &&
         std::none_of(name.begin(), name.end(), [](unsigned char byte) { return byte <= ' '; });
}

// Of two tools with one name, the later is meant.
Status ReadTools(const std::string& place, const Json& tools, std::vector<Schema>& read) {
  static const Json no_arguments = {{"type", "object"}, {"additionalProperties", false}};
  if (read.size() + tools.size() > kMaxTools)
    return FieldError(place, fmt::format("there are over {} tools; send fewer", kMaxTools));
  for (size_t i = 0; i < tools.size(); ++i) {
    const std::string tool = fmt::format("{}[{}]", place, i);
    const Json& type = Member(tools[i], "type");
    if (!type.is_null() && type != "function") return Expected(tool + ".type", "\"function\"", type);
    const Json& function = FunctionOf(tools[i]);
    ASSIGN_OR_RETURN(Schema schema, ReadSchema(tool + ".function", function, "parameters", no_arguments));
    if (!IsToolName(schema.name)) {
      return Expected(tool + ".function.name",
                      fmt::format("1 to {} bytes without whitespace or any of \"&<>\\", kMaxToolNameBytes),
                      Member(function, "name"));
    }
    std::erase_if(read, [&](const Schema& earlier) { return earlier.name == schema.name; });
    read.push_back(std::move(schema));
  }
  return OkStatus();
}

Status KeepOnly(const std::string& place, const Json& chosen, std::vector<Schema>& tools) {
  std::set<std::string> names;
  for (const Json& tool : chosen) {
    const Json& name = Member(FunctionOf(tool), "name");
    if (names.insert(StringOf(name)).second && std::ranges::count(tools, StringOf(name), &Schema::name) == 0)
      return Expected(place, "the name of one of the tools", name);
  }
  std::erase_if(tools, [&](const Schema& tool) { return !names.contains(tool.name); });
  return OkStatus();
}

Status ReadToolChoice(const Json& choice, Demands& demands) {
  const std::string mode = ToolChoiceMode(choice);
  if (mode != "auto" && mode != "none" && mode != "required") {
    return Expected("tool_choice", "auto, none, required, a function, or allowed_tools with the mode auto or required",
                    choice);
  }
  if (Member(choice, "type") == "function") {
    RETURN_IF_ERROR(KeepOnly("tool_choice.function.name", Json::array({choice}), demands.tools));
    demands.parallel = false;
  } else if (choice.is_object()) {
    const Json& allowed = Member(Member(choice, "allowed_tools"), "tools");
    if (!allowed.is_array()) return Expected("tool_choice.allowed_tools.tools", "a list", allowed);
    RETURN_IF_ERROR(KeepOnly("tool_choice.allowed_tools.tools", allowed, demands.tools));
  }
  if (mode == "none") demands.tools.clear();
  demands.must_call = mode == "required";
  if (demands.must_call && demands.tools.empty())
    return FieldError("tool_choice", "it requires a call, but there are no tools");
  return OkStatus();
}

Status ReadResponseFormat(const Json& format, Demands& demands) {
  static const Json any_object = {{"type", "object"}};
  const Json& type = Member(format, "type");
  if (format.is_null() || type == "text") return OkStatus();
  if (!format.is_object()) return Expected("response_format", "an object", format);
  if (type == "json_object") {
    demands.answer = {.field = "response_format", .schema = &any_object};
    return OkStatus();
  }
  if (type != "json_schema") return Expected("response_format.type", "text, json_object or json_schema", type);
  const Json& holder = Member(format, "json_schema");
  if (!holder.is_object()) return Expected("response_format.json_schema", "an object", holder);
  // Moonshot's API also takes the schema in place of its holder.
  ASSIGN_OR_RETURN(demands.answer, ReadSchema("response_format.json_schema", holder, "schema", holder));
  return OkStatus();
}

StatusOr<Demands> ReadDemands(const Json& request) {
  Demands demands;
  RETURN_IF_ERROR(ReadTools("tools", Setting(request, "tools"), demands.tools));
  const Json& messages = Member(request, "messages");
  for (size_t i = 0; i < messages.size(); ++i) {
    const Json& more = Member(messages[i], "tools");
    if (!more.is_null()) RETURN_IF_ERROR(ReadTools(fmt::format("messages[{}].tools", i), more, demands.tools));
  }
  demands.has_tools = !demands.tools.empty();
  const Json& parallel = Member(request, "parallel_tool_calls");
  if (!parallel.is_boolean() && !parallel.is_null()) return Expected("parallel_tool_calls", "true or false", parallel);
  demands.parallel = parallel != false;
  RETURN_IF_ERROR(ReadToolChoice(Setting(request, "tool_choice"), demands));
  RETURN_IF_ERROR(ReadResponseFormat(Setting(request, "response_format"), demands));
  return demands;
}

// All that the rules depend on.
StatusOr<std::string> CacheKey(const Demands& demands, const ReplySyntax& syntax) {
  std::string key = fmt::format("{} {} {} {}", static_cast<int>(syntax.calls), static_cast<int>(syntax.start),
                                demands.must_call, demands.parallel);
  const auto add = [&](std::string_view name, const Schema& schema) {
    key += fmt::format("\n{} {} {}", name, schema.strict, Serialize(*schema.schema));
    if (key.size() <= kMaxSchemaBytes) return OkStatus();
    return FieldError(schema.field, fmt::format("the request's schemas have over {} bytes; send fewer or smaller ones",
                                                kMaxSchemaBytes));
  };
  for (const Schema& tool : demands.tools) RETURN_IF_ERROR(add(tool.name, tool));
  if (demands.answer) RETURN_IF_ERROR(add("", *demands.answer));
  return key;
}

Status ReadShapes(const Demands& demands, ReplyRules& rules) {
  const auto read = [&](const Schema& schema) {
    return rules.shapes.Read(*schema.schema, schema.strict, schema.field);
  };
  if (demands.answer) {
    ASSIGN_OR_RETURN(rules.answer, read(*demands.answer));
  }
  for (const Schema& tool : demands.tools) {
    ASSIGN_OR_RETURN(const grammar::ShapeId arguments, read(tool));
    rules.tools.push_back({tool.name, arguments, tool.strict});
  }
  return OkStatus();
}

}  // namespace

Status ReplyCompiler::Constrain(const Json& request, const ReplySyntax& syntax, ChatPrompt& prompt) const {
  ASSIGN_OR_RETURN(const Demands demands, ReadDemands(request));
  if (syntax.calls == CallSyntax::kNone && !demands.tools.empty()) {
    return FieldError("tools",
                      "this model's chat template has no way of calling tools that Caravan knows, as those of Kimi K2, "
                      "Kimi K3 and K2-Horizon have; leave them out, or set tool_choice to none");
  }
  if (!demands.answer && (!demands.has_tools || syntax.calls == CallSyntax::kNone)) return OkStatus();
  const char* field = demands.answer ? "response_format" : "tools";
  if (tokens_.stop_tokens.empty()) return FieldError(field, "this model names no token that ends a reply");

  ASSIGN_OR_RETURN(std::string key, CacheKey(demands, syntax));
  std::shared_ptr<const Compiled> compiled = compiled_.Find(key);
  if (compiled == nullptr) {
    const auto rules = std::make_shared<ReplyRules>(
        ReplyRules{.syntax = syntax.calls, .must_call = demands.must_call, .parallel = demands.parallel});
    RETURN_IF_ERROR(ReadShapes(demands, *rules));
    ASSIGN_OR_RETURN(const grammar::RuleId reply, WriteReplyGrammar(tokens_.tokenizer, syntax, *rules));
    std::call_once(indexed_, [&] {
      index_ = std::make_shared<const grammar::TokenIndex>(tokens_.tokenizer, tokens_.size, tokens_.stop_tokens);
    });
    compiled =
        std::make_shared<const Compiled>(Compiled{rules, grammar::Constrain({rules, &rules->grammar}, reply, index_)});
    const size_t mask_bytes = tokens_.size / 8;
    compiled_.Add(std::move(key), compiled, 2 * rules->grammar.Bytes() + mask_bytes);  // the shapes are smaller
  }
  prompt.constraint = compiled->constraint;
  if (!demands.tools.empty()) prompt.rules = compiled->rules;
  return OkStatus();
}

}  // namespace caravan
