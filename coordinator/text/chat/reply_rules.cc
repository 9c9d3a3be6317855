#include "coordinator/text/chat/reply_rules.h"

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

// What a request asks of its reply.
struct Demands {
  std::vector<Schema> tools;
  bool has_tools = false;  // even if none may be called
  bool must_call = false;
  bool parallel = true;
  std::optional<Schema> answer;
};

std::optional<Schema> AnswerSchema(const ResponseFormat& format) {
  static const Json any_object = {{"type", "object"}};
  if (format.type == ResponseFormat::Type::kText) return std::nullopt;
  if (format.type == ResponseFormat::Type::kJsonObject) return Schema{.field = format.field, .schema = &any_object};
  return Schema{.field = format.schema_field, .schema = &format.schema, .strict = format.strict};
}

Demands DemandsOf(const Conversation& conversation) {
  static const Json no_arguments = {{"type", "object"}, {"additionalProperties", false}};
  const ToolChoice& choice = conversation.tool_choice;
  Demands demands = {.has_tools = !DeclaredTools(conversation).empty(),
                     .must_call = choice.requires_call(),
                     .parallel = conversation.parallel_tool_calls && choice.mode != ToolChoice::Mode::kNamed,
                     .answer = AnswerSchema(conversation.response_format)};
  for (const ChatTool* tool : CallableTools(conversation)) {
    const Json* schema = tool->parameters.is_null() ? &no_arguments : &tool->parameters;
    demands.tools.push_back({tool->name, tool->parameters_field, schema, tool->strict});
  }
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

Status ReplyCompiler::Constrain(const Conversation& conversation, const ReplySyntax& syntax, ChatPrompt& prompt) const {
  const Demands demands = DemandsOf(conversation);
  if (syntax.calls == CallSyntax::kNone && !demands.tools.empty()) {
    return FieldError("tools",
                      "this model's chat template has no way of calling tools that Caravan knows, as those of Kimi K2, "
                      "Kimi K3 and K2-Horizon have; leave them out, or set tool_choice to none");
  }
  if (!demands.answer && (!demands.has_tools || syntax.calls == CallSyntax::kNone)) return OkStatus();
  const std::string field = demands.answer ? conversation.response_format.field : "tools";
  if (tokens_.stop_tokens.empty()) return FieldError(field, "this model names no token that ends a reply");

  ASSIGN_OR_RETURN(std::string key, CacheKey(demands, syntax));
  std::shared_ptr<const Compiled> compiled = compiled_.Find(key);
  if (compiled == nullptr) {
    const auto rules = std::make_shared<ReplyRules>(ReplyRules{.syntax = syntax.calls,
                                                               .must_call = demands.must_call,
                                                               .parallel = demands.parallel,
                                                               .answer_field = conversation.response_format.field});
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
