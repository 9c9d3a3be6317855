#include "coordinator/text/chat/families.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "coordinator/text/chat/k2_horizon.h"
#include "coordinator/text/chat/kimi_k2.h"

namespace caravan::text {
namespace {

// Granite 3 answers with a marker and a JSON list, which its template only describes in the system message.
std::string GraniteCalls(const char* marker) {
  return absl::StrReplaceAll(R"(
{%- set rewritten = [] -%}
{%- for message in messages -%}
  {%- set calls = [] -%}
  {%- for call in message.tool_calls -%}
    {%- set _ = calls.append({'name': call.function.name, 'arguments': call.function.arguments}) -%}
  {%- endfor -%}
  {%- set _ = rewritten.append({'role': message.role, 'content': message.content ~ 'MARKER' ~ calls | tojson}
                               if calls else message) -%}
{%- endfor -%}
{%- set messages = rewritten -%})",
                             {{"MARKER", marker}});
}

const std::vector<ModelFamily>& Families() {
  static const std::vector<ModelFamily> families = {
      // Kimi K2. Arguments stay as the model wrote them, unless the template would quote them again.
      {.control_tokens = {"<|im_middle|>"},
       .sampling = {.top_p = 0.95F},
       .temperature_without_reasoning = 0.6F,
       .conventions = {.part_separator = "", .has_developer_role = true, .string_arguments = true},
       .prepare = PrepareForKimiK2,
       .opening_variants = {{"<|tool_calls_section_begin|>", ""}},
       .calls_end_reasoning = true},
      // Kimi K3
      {.control_tokens = {"<|end_of_msg|>"}, .sampling = {.top_p = 0.95F}, .efforts = {"low", "high", "max"}},
      // K2-Horizon
      {.control_tokens = {"<|ifm|im_start|>"},
       .sampling = {.top_p = 0.95F},
       .efforts = {"low", "medium", "high"},
       .prepare = PrepareForK2Horizon,
       .syntax_kwarg = "tool_call_format",
       .other_syntaxes = {"xml_typed", "json"},
       .calls_end_reasoning = true},
      // Qwen3, and the earlier reasoning models that have its vocabulary
      {.control_tokens = {"<|quad_start|>", "<think>"}, .sampling = {.temperature = 0.6F, .top_k = 20, .top_p = 0.95F}},
      // Granite 3.3
      {.control_tokens = {"<|start_of_role|>", "<|start_of_cite|>"},
       .calls_prelude = GraniteCalls("<|tool_call|>"),
       .opening_variants = {{"<|tool_call|>", "<tool_call>"}}},
      // Granite 3.0 to 3.2. Granite 3.1 writes its marker as plain text, and stops writing any if its earlier calls
      // show the control token that its template names.
      {.control_tokens = {"<|start_of_role|>", "<|tool_call|>"},
       .calls_prelude = GraniteCalls("<tool_call>"),
       .opening_variants = {{"<tool_call>", "<|tool_call|>"}}},
  };
  return families;
}

}  // namespace

const ModelFamily& FindFamily(const Tokenizer& tokenizer) {
  static const ModelFamily unknown;
  const auto has = [&](std::string_view token) { return tokenizer.FindControl(token).has_value(); };
  for (const ModelFamily& family : Families()) {
    if (std::ranges::all_of(family.control_tokens, has)) return family;
  }
  return unknown;
}

}  // namespace caravan::text
