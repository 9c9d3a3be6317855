#include "coordinator/text/chat/families.h"

#include "coordinator/text/chat/k2_horizon.h"
#include "coordinator/text/chat/kimi_k2.h"

namespace caravan::text {
namespace {

// Granite 3 answers with <|tool_call|> and a JSON list, which its template only describes in the system message.
constexpr std::string_view kGraniteCalls = R"(
{%- set rewritten = [] -%}
{%- for message in messages -%}
  {%- set calls = [] -%}
  {%- for call in message.tool_calls -%}
    {%- set _ = calls.append({'name': call.function.name, 'arguments': call.function.arguments}) -%}
  {%- endfor -%}
  {%- set _ = rewritten.append({'role': message.role, 'content': message.content ~ '<|tool_call|>' ~ calls | tojson}
                               if calls else message) -%}
{%- endfor -%}
{%- set messages = rewritten -%})";

const std::vector<ModelFamily>& Families() {
  static const std::vector<ModelFamily> families = {
      // Kimi K2. Arguments stay as the model wrote them, unless the template would quote them again.
      {.control_token = "<|im_middle|>",
       .top_p = 0.95F,
       .temperature_without_reasoning = 0.6F,
       .conventions = {.part_separator = "", .has_developer_role = true, .string_arguments = true},
       .prepare = PrepareForKimiK2,
       .may_omit_section = true},
      // Kimi K3
      {.control_token = "<|end_of_msg|>", .top_p = 0.95F, .efforts = {"low", "high", "max"}},
      // K2-Horizon
      {.control_token = "<|ifm|im_start|>",
       .top_p = 0.95F,
       .efforts = {"low", "medium", "high"},
       .prepare = PrepareForK2Horizon,
       .syntax_kwarg = "tool_call_format",
       .other_syntaxes = {"xml_typed", "json"}},
      // Granite 3
      {.control_token = "<|start_of_role|>", .calls_prelude = kGraniteCalls},
  };
  return families;
}

}  // namespace

const ModelFamily& FindFamily(const Tokenizer& tokenizer) {
  static const ModelFamily unknown;
  for (const ModelFamily& family : Families()) {
    if (tokenizer.FindControl(family.control_token)) return family;
  }
  return unknown;
}

}  // namespace caravan::text
