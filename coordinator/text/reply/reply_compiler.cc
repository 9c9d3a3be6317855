#include "coordinator/text/reply/reply_compiler.h"

#include <fmt/format.h>

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/grammar/grammar_constraint.h"
#include "coordinator/text/grammar/token_index.h"

namespace caravan::text {
namespace {

struct Schema {
  std::string name;  // a tool's
  std::string field;
  const Json* schema;
  bool strict = false;
};

// What a request asks of its reply.
struct Requirements {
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

Requirements RequirementsOf(const Conversation& conversation) {
  static const Json no_arguments = {{"type", "object"}, {"additionalProperties", false}};
  const ToolChoice& choice = conversation.tool_choice;
  Requirements required = {.has_tools = !DeclaredTools(conversation).empty(),
                           .must_call = choice.requires_call(),
                           .parallel = conversation.parallel_tool_calls && choice.mode != ToolChoice::Mode::kNamed,
                           .answer = AnswerSchema(conversation.response_format)};
  for (const ChatTool* tool : CallableTools(conversation)) {
    const Json* schema = tool->parameters.is_null() ? &no_arguments : &tool->parameters;
    required.tools.push_back({tool->name, tool->parameters_field, schema, tool->strict});
  }
  return required;
}

// The key holds all that the rules depend on.
StatusOr<std::string> CacheKey(const Requirements& required, const ReplyFormat& format, ReplyStart start) {
  std::string key =
      fmt::format("{} {} {} {}", fmt::ptr(&format), static_cast<int>(start), required.must_call, required.parallel);
  const auto add = [&](std::string_view name, const Schema& schema) {
    key += fmt::format("\n{} {} {}", name, schema.strict, Serialize(*schema.schema));
    if (key.size() <= kMaxSchemaBytes) return OkStatus();
    return FieldError(schema.field, fmt::format("the request's schemas have over {} bytes; send fewer or smaller ones",
                                                kMaxSchemaBytes));
  };
  for (const Schema& tool : required.tools) RETURN_IF_ERROR(add(tool.name, tool));
  if (required.answer) RETURN_IF_ERROR(add("", *required.answer));
  return key;
}

}  // namespace

StatusOr<std::shared_ptr<const ReplyRules>> CompileReplyRules(const Conversation& conversation,
                                                              const ReplyFormat& format, ReplyStart start) {
  const Requirements required = RequirementsOf(conversation);
  const auto rules = std::make_shared<ReplyRules>(ReplyRules{.format = &format,
                                                             .start = start,
                                                             .must_call = required.must_call,
                                                             .parallel = required.parallel,
                                                             .answer_field = conversation.response_format.field});
  const auto read = [&](const Schema& schema) {
    return rules->shapes.Read(*schema.schema, schema.strict, schema.field);
  };
  if (required.answer) {
    ASSIGN_OR_RETURN(rules->answer, read(*required.answer));
  }
  for (const Schema& tool : required.tools) {
    ASSIGN_OR_RETURN(const grammar::ShapeId arguments, read(tool));
    rules->tools.push_back({tool.name, arguments, tool.strict});
  }
  RETURN_IF_ERROR(format.WriteGrammar(*rules));
  return rules;
}

Status ReplyCompiler::Constrain(const Conversation& conversation, const ReplyFormat& format, ReplyStart start,
                                ChatPrompt& prompt) const {
  const Requirements required = RequirementsOf(conversation);
  const Status can_call = required.has_tools ? format.DescribeCalls().status() : OkStatus();
  if (!can_call.ok() && !required.tools.empty()) {
    return FieldError("tools",
                      fmt::format("this model's chat template has no way of calling tools that Caravan can follow: {}. "
                                  "Leave them out, set tool_choice to none, or give the cluster another chat_template",
                                  Message(can_call)));
  }
  if (!required.answer && (!required.has_tools || !can_call.ok())) return OkStatus();
  const std::string field = required.answer ? conversation.response_format.field : "tools";
  if (tokens_.stop_tokens.empty()) return FieldError(field, "this model names no token that ends a reply");

  ASSIGN_OR_RETURN(std::string key, CacheKey(required, format, start));
  std::shared_ptr<const Compiled> compiled = compiled_.Find(key);
  if (compiled == nullptr) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const ReplyRules> rules, CompileReplyRules(conversation, format, start));
    std::call_once(indexed_, [&] {
      index_ = std::make_shared<const grammar::TokenIndex>(tokens_.tokenizer, tokens_.size, tokens_.stop_tokens);
    });
    compiled = std::make_shared<const Compiled>(
        Compiled{rules, grammar::Constrain({rules, &rules->grammar}, rules->reply, index_)});
    const size_t mask_bytes = tokens_.size / 8;
    compiled_.Add(std::move(key), compiled, 2 * rules->grammar.Bytes() + mask_bytes);  // the shapes are smaller
  }
  prompt.constraint = compiled->constraint;
  if (!required.tools.empty()) prompt.rules = compiled->rules;
  return OkStatus();
}

}  // namespace caravan::text
