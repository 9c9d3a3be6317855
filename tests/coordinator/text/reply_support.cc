#include "tests/coordinator/text/reply_support.h"

#include <algorithm>
#include <bit>
#include <set>
#include <sstream>

#include "coordinator/text/output_decoder.h"
#include "coordinator/text/python_format.h"
#include "coordinator/text/reply/kimi_k3_markup.h"
#include "coordinator/text/utf8.h"

namespace caravan::test {
namespace {

using namespace coordinator;
using namespace text;

using Strings = std::vector<std::string>;

// Tokens that span the pieces of a grammar, or end inside a character or an escape.
const Strings kWords = {"{\"",  "\":",  "\",", "\"}",  "\"]",  " \"",      "\":\"", "\",\"", "a\"", "ab",
                        "ab\"", "abc",  "\"a", "},",   "[]",   "{}",       "]}",    "\\n",   "\\u", "\\\"",
                        "d8",   "\n  ", "10",  "00",   "1,",   "\xF0\x9F", "é",     "漢",    "</",  "><",
                        ">\n",  "a<",   "=\"", "null", "true", " {",       ".5",    "e-0",   "\"\""};

// These templates write replies as the publishers' do, and show no more of a prompt than the tests need.
constexpr const char* kKimiK2Template = R"(
{{- tools | tojson if tools -}}
{%- for m in messages -%}
  {{- '<think>' ~ m.reasoning_content ~ '</think>' if m.role == 'assistant' }}{{ m.content -}}
  {%- for c in m.tool_calls -%}
    {{- '<|tool_calls_section_begin|>' if loop.first -}}
    <|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ c.function.arguments }}<|tool_call_end|>
    {{- '<|tool_calls_section_end|>' if loop.last -}}
  {%- endfor -%}
{%- endfor -%}
{{- '<think>' ~ ('</think>' if thinking is false else '') if add_generation_prompt -}})";

constexpr const char* kHorizonTemplate = R"(
{{- tools | tojson if tools -}}
{%- for m in messages -%}
  {{- '<ifm|think>\n' ~ m.reasoning_content ~ '</ifm|think>' if m.role == 'assistant' }}{{ m.content -}}
  {%- for c in m.tool_calls -%}
    {{- '<ifm|tool_calls>' if loop.first }}{{ '\n<ifm|tool_call>' -}}
    {%- if tool_call_format == 'json' -%}
      {{- c.function | tojson -}}
    {%- else -%}
      {{- c.function.name ~ '\n' -}}
      {%- for key, value in c.function.arguments.items() -%}
        {%- set type = 'string' if value is string else 'boolean' if value is boolean else 'any' -%}
        {{- '<ifm|arg_key>' ~ key ~ '</ifm|arg_key>\n' -}}
        {{- '<ifm|arg_type>' ~ type ~ '</ifm|arg_type>\n' if tool_call_format == 'xml_typed' -}}
        {{- '<ifm|arg_value>' ~ (value if value is string else value | tojson) ~ '</ifm|arg_value>\n' -}}
      {%- endfor -%}
    {%- endif -%}
    </ifm|tool_call>{{ '\n</ifm|tool_calls>' if loop.last -}}
  {%- endfor -%}
{%- endfor -%}
{%- set tag = {'medium': 'think_fast', 'low': 'think_faster'}.get(reasoning_effort or 'high', 'think') -%}
{{- '<ifm|' ~ tag ~ '>\n' if add_generation_prompt -}})";

TextModel Horizon(bool with_tokens) {
  Strings controls = {"<|ifm|im_end|>", "<|ifm|im_start|>"};
  for (const char* tag :
       {"think", "think_fast", "think_faster", "tool_calls", "tool_call", "arg_key", "arg_type", "arg_value"}) {
    if (with_tokens) controls.insert(controls.end(), {fmt::format("<ifm|{}>", tag), fmt::format("</ifm|{}>", tag)});
  }
  return Must(FromGguf(ByteVocabulary(kWords, controls, kHorizonTemplate)));
}

std::string Raw(const Json& value) { return value.is_string() ? StringOf(value) : PythonJson(value); }

}  // namespace

StatusOr<ChatPrompt> Dialect::Render(const Json& more) const {
  Json request = {{"messages", Json::parse(R"([{"role": "user", "content": "?"}])")},
                  {"chat_template_kwargs", options}};
  request.update(more);
  return RenderChat(model, request);
}

Tokens Dialect::Reply(const std::string& content, const std::vector<std::pair<std::string, Json>>& calls) const {
  MarkedText text;
  const auto tags = [&](const std::string& markup) { text.Append(MarkedText::Trusted(markup)); };
  const auto plain = [&](const std::string& words) { text.Append(MarkedText::Plain(words)); };
  const bool k2 = name == "kimi-k2";
  const bool k3 = name == "kimi-k3";
  tags(k2 ? "why</think>" : k3 ? "why<|close|>think<|sep|><|open|>response<|sep|>" : "why</ifm|think>");
  plain(content);
  if (k3) tags("<|close|>response<|sep|>");
  if (!calls.empty()) tags(k2 ? "<|tool_calls_section_begin|>" : k3 ? "<|open|>tools<|sep|>" : "<ifm|tool_calls>");
  int index = 0;
  for (const auto& [tool, arguments] : calls) {
    tags(k2               ? fmt::format("<|tool_call_begin|>functions.{}:{}<|tool_call_argument_begin|>", tool, index++)
         : k3             ? fmt::format(R"(<|open|>call tool="{}" index="{}"<|sep|>)", tool, ++index)
         : name == "json" ? "\n<ifm|tool_call>"
                          : "\n<ifm|tool_call>" + tool + "\n");
    if (k2) plain(PythonJson(arguments));
    if (name == "json") plain(PythonJson({{"name", tool}, {"arguments", arguments}}));
    for (const auto& [key, value] : MembersOf(arguments)) {
      if (k2 || name == "json") break;
      const std::string type =
          name == "xml_typed" ? fmt::format("<ifm|arg_type>{}</ifm|arg_type>\n", value.type_name()) : "";
      tags(k3 ? fmt::format(R"(<|open|>argument key="{}" type="{}"<|sep|>)", EscapeAttribute(key), value.type_name())
              : fmt::format("<ifm|arg_key>{}</ifm|arg_key>\n{}<ifm|arg_value>", key, type));
      plain(Raw(value));
      tags(k3 ? "<|close|>argument<|sep|>" : "</ifm|arg_value>\n");
    }
    tags(k2 ? "<|tool_call_end|>" : k3 ? "<|close|>call<|sep|>" : "</ifm|tool_call>");
  }
  if (!calls.empty()) tags(k2 ? "<|tool_calls_section_end|>" : k3 ? "<|close|>tools<|sep|>" : "\n</ifm|tool_calls>");
  if (k3) tags("<|close|>message<|sep|>");
  return Must(model.tokenizer->EncodeMarked(text));
}

TextDelta Dialect::Parse(const ChatPrompt& prompt, const Tokens& reply) const {
  OutputDecoder decoder(model, prompt, {});
  TextDelta whole;
  const auto add = [&](const TextDelta& piece) {
    for (const ToolCallDelta& call : piece.calls) {
      EXPECT_OK(CheckUtf8(call.arguments));
      EXPECT_EQ(call.id.empty(), call.index < std::ssize(whole.calls));
    }
    whole.Append(piece);
  };
  for (const TokenId token : reply) add(decoder.Add(token));
  add(decoder.Finish());
  EXPECT_EQ(decoder.calls(), std::ssize(whole.calls));
  return whole;
}

bool Dialect::Allows(const ChatPrompt& prompt, const Tokens& reply) const {
  std::shared_ptr<const Constraint> point = prompt.constraint;
  for (const TokenId token : reply) {
    if ((point = point->After(token)) == nullptr) return false;
  }
  return point->After(model.stop_tokens[0]) != nullptr;
}

std::optional<Tokens> Dialect::Walk(const ChatPrompt& prompt, size_t most_tokens, std::mt19937& random) const {
  Tokens reply = Encode(name == "spelled" ? "</ifm|think>" : "");
  std::shared_ptr<const Constraint> point = prompt.constraint;
  for (const TokenId token : reply) point = point->After(token);
  Tokens closers = Closers(model);
  closers.insert(closers.end(), more_closers.begin(), more_closers.end());
  while (reply.size() < most_tokens) {
    const std::shared_ptr<const TokenMask> mask = point->Allowed();
    if (random() % 8 == 0) {
      for (TokenId token = 0; token < model.tokenizer->size(); ++token) {
        if (mask->Has(token) == (point->After(token) != nullptr) && (mask->Has(token) || !point->IsFree())) continue;
        ADD_FAILURE() << "token " << token << " after " << Must(model.tokenizer->Decode(reply));
        return std::nullopt;
      }
    }
    const TokenId token = DrawToken(*mask, closers, random);
    if (std::ranges::count(model.stop_tokens, token) > 0) return reply;
    reply.push_back(token);
    point = point->After(token);
  }
  return std::nullopt;
}

TextModel KimiK2With(Strings controls) {
  controls.emplace_back("<|im_middle|>");
  return Must(FromGguf(ByteVocabulary(kWords, controls, kKimiK2Template)));
}

const std::vector<Dialect>& Dialects() {
  static const std::vector<Dialect> dialects = [] {
    std::vector<Dialect> all;
    all.push_back({"kimi-k2", KimiK2With({"<|im_end|>", "<think>", "</think>", "<|tool_calls_section_begin|>",
                                          "<|tool_calls_section_end|>", "<|tool_call_begin|>",
                                          "<|tool_call_argument_begin|>", "<|tool_call_end|>"})});
    all.push_back(
        {"kimi-k3", Must(FromGguf(ByteVocabulary(kWords, {"<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"})))});
    for (const char* format : {"xml", "xml_typed", "json"})
      all.push_back({format, Horizon(true), {{"tool_call_format", format}}});
    all.push_back({"spelled", Horizon(false)});
    return all;
  }();
  return dialects;
}

const Dialect& DialectNamed(std::string_view name) { return *std::ranges::find(Dialects(), name, &Dialect::name); }

Json Tool(const std::string& name, const Json& parameters, bool strict) {
  return {{"type", "function"}, {"function", {{"name", name}, {"parameters", parameters}, {"strict", strict}}}};
}

Json Requiring(const Json& parameters, bool strict) {
  return {{"tools", {Tool("f", parameters, strict)}}, {"tool_choice", "required"}};
}

Json SchemaFormat(const Json& schema, bool strict) {
  return {{"response_format", {{"type", "json_schema"}, {"json_schema", {{"schema", schema}, {"strict", strict}}}}}};
}

const std::vector<Json>& SchemaCases() {
  static const std::vector<Json> cases = [] {
    std::vector<Json> read;
    std::istringstream lines(ReadFile(SourcePath("tests/coordinator/text/schemas.jsonl")));
    for (std::string line; std::getline(lines, line);) read.push_back(Json::parse(line));
    return read;
  }();
  return cases;
}

Json Wrapped(Json schema) {
  Json object = {{"type", "object"}, {"required", {"v"}}};
  if (schema.contains("$defs")) object["$defs"] = schema["$defs"];
  schema.erase("$defs");
  object["properties"]["v"] = std::move(schema);
  return object;
}

std::string Summary(const TextDelta& reply) {
  std::string text = reply.reasoning + "|" + reply.content;
  for (const ToolCallDelta& call : reply.calls) text += "|" + call.name + " " + call.arguments;
  return text;
}

bool HasRepeatedKey(const std::string& text) {
  std::vector<std::set<Json>> open;
  bool repeated = false;
  std::ignore = Json::parse(text, [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) open.emplace_back();
    if (event == Json::parse_event_t::object_end) open.pop_back();
    if (event == Json::parse_event_t::key) repeated |= !open.back().insert(parsed).second;
    return true;
  });
  return repeated;
}

Tokens Closers(const TextModel& model) {
  Tokens closers = model.stop_tokens;
  for (const char* text : {"\"", "}", "]", ",", "@", ".", "<|close|>", "</think>", "<|tool_call_end|>", "</ifm|think>",
                           "</ifm|arg_key>", "</ifm|arg_type>", "</ifm|arg_value>", "</ifm|tool_call>"}) {
    const Tokens tokens = Must(model.tokenizer->Encode(text));
    if (tokens.size() == 1) closers.push_back(tokens[0]);
  }
  return closers;
}

TokenId DrawToken(const TokenMask& mask, const Tokens& closers, std::mt19937& random) {
  Tokens choices;
  if (random() % 2 == 0) {
    std::ranges::copy_if(closers, std::back_inserter(choices), [&](TokenId token) { return mask.Has(token); });
  }
  if (!choices.empty()) return choices[random() % choices.size()];
  int count = 0;
  for (const uint32_t word : mask.words) count += std::popcount(word);
  int skipped = static_cast<int>(random() % count);
  size_t word = 0;
  while (skipped >= std::popcount(mask.words[word])) skipped -= std::popcount(mask.words[word++]);
  uint32_t bits = mask.words[word];
  for (; skipped > 0; --skipped) bits &= bits - 1;
  return static_cast<TokenId>(word) * TokenMask::kWordBits + std::countr_zero(bits);
}

}  // namespace caravan::test
