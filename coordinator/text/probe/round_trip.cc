#include "coordinator/text/probe/round_trip.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "coordinator/text/grammar/matcher.h"

namespace caravan::text {
namespace {

using namespace sample;

// This follows the grammar symbol by symbol, since a constraint on tokens would first index the whole vocabulary.
bool Accepts(const ReplyRules& rules, std::span<const TokenId> reply, const Tokenizer& tokenizer) {
  const grammar::Matcher matcher(rules.grammar);
  grammar::Stacks stacks = matcher.Start(rules.reply);
  for (const TokenId token : reply) {
    stacks = tokenizer.IsControl(token) ? matcher.Step(stacks, grammar::kFirstControl + token)
                                        : matcher.Step(std::move(stacks), tokenizer.Bytes(token));
  }
  return matcher.CanEnd(stacks);
}

bool ParsesTo(const std::vector<ToolCall>& calls, std::span<const TokenId> reply, ReplyParser& parser) {
  TextDelta parsed;
  for (const TokenId token : reply) parser.Add(token, parsed);
  parser.Finish(parsed);
  const auto same = [](const ToolCall& call, const ToolCallDelta& found) {
    return call.name == found.name &&
           call.arguments == Json::parse(found.arguments, nullptr, /*allow_exceptions=*/false);
  };
  return parsed.content.find_first_not_of(kWhitespace) == std::string::npos &&
         std::ranges::equal(calls, parsed.calls, same);
}

}  // namespace

Status CheckRoundTrip(const TemplateSampler& sampler, const ReasoningSyntax& reasoning, const ReplyFormat& format) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const ReplyRules> rules,
                   CompileReplyRules(sampler.Ask(), format, ReplyStart::kInContent));

  const Json each_type = {{kStringKey, "12"},
                          {kIntegerKey, 12},
                          {kBooleanKey, false},
                          {kArrayKey, Json::array({"a", "b"})},
                          {kObjectKey, {{kStringKey, "a"}, {kIntegerKey, -1}}}};
  const bool parallel = !sampler.renderer().conventions.one_call_per_message;
  const std::pair<const char*, std::vector<ToolCall>> samples[] = {
      {"no arguments", OneCall(Json::object())},
      {"values of each type", parallel ? TwoCalls(each_type) : OneCall(each_type)},
      {"a string with quotes, angle brackets and a line break", OneCall({{kStringKey, "a \"b\" 'c' <d> & \\ é\n  }"}})},
  };
  for (const auto& [what, calls] : samples) {
    ASSIGN_OR_RETURN(const MarkedText text, sampler.Calls(calls, reasoning));
    ASSIGN_OR_RETURN(const std::vector<TokenId> reply, sampler.tokenizer().EncodeMarked(text));
    if (!ParsesTo(calls, reply, *format.NewParser(/*in_reasoning=*/false, rules))) {
      return Invalid("a call that it rendered with {} does not parse back", what);
    }
    if (!Accepts(*rules, reply, sampler.tokenizer())) {
      return Invalid("a call that it rendered with {} does not fit the syntax of its other calls", what);
    }
  }
  ASSIGN_OR_RETURN(const MarkedText answer, sampler.Answer());
  ASSIGN_OR_RETURN(const std::vector<TokenId> reply, sampler.tokenizer().EncodeMarked(answer));
  if (Accepts(*rules, reply, sampler.tokenizer())) return OkStatus();
  return Invalid("it ends a plain answer with markup that would be taken for the start of a call");
}

}  // namespace caravan::text
