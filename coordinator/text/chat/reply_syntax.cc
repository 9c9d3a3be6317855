#include "coordinator/text/chat/reply_syntax.h"

#include <algorithm>

namespace caravan {
namespace {

constexpr CallTags kNoTags;
constexpr CallTags kKimiK2Tags = {"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>",
                                  "<|tool_call_end|>", "<|tool_call_argument_begin|>"};
constexpr CallTags kHorizonTags = {
    "<ifm|tool_calls>", "</ifm|tool_calls>", "<ifm|tool_call>", "</ifm|tool_call>", "",
    "<ifm|arg_key>",    "</ifm|arg_key>",    "<ifm|arg_type>",  "</ifm|arg_type>",  "<ifm|arg_value>",
    "</ifm|arg_value>"};

}  // namespace

ReasoningTags ReasoningTags::Of(std::string_view chat_template) {
  const auto has = [&](std::string_view text) { return chat_template.find(text) != std::string_view::npos; };
  if (has("<ifm|think")) {
    return {{"<ifm|think>", "<ifm|think_fast>", "<ifm|think_faster>"},
            {"</ifm|think>", "</ifm|think_fast>", "</ifm|think_faster>"},
            {kHorizonTags.open_calls}};
  }
  if (!has("<think>") && !has("</think>")) return {};
  return {{"<think>"}, {"</think>"}, {kKimiK2Tags.open_calls}, has("<think>\\n") || has("</think>\\n")};
}

bool EndsWithTag(const MarkedText& prompt, const Tags& tags) {
  const std::string_view text = std::string_view(prompt.str()).substr(0, prompt.str().find_last_not_of(" \n") + 1);
  return std::any_of(tags.begin(), tags.end(), [&](std::string_view tag) {
    return text.ends_with(tag) && prompt.Trusts(text.size() - tag.size(), text.size());
  });
}

const CallTags& CallTags::Of(CallSyntax syntax) {
  if (syntax == CallSyntax::kNone || syntax == CallSyntax::kKimiK3) return kNoTags;
  return syntax == CallSyntax::kKimiK2 ? kKimiK2Tags : kHorizonTags;
}

Tags CallTags::All() const {
  Tags tags = {open_calls, close_calls, open_call,  close_call, open_arguments, open_key,
               close_key,  open_type,   close_type, open_value, close_value};
  std::erase(tags, "");
  return tags;
}

Tags CallTags::Openers() const {
  if (open_calls.empty()) return {};
  return open_arguments.empty() ? Tags{open_calls} : Tags{open_calls, open_call};
}

}  // namespace caravan
