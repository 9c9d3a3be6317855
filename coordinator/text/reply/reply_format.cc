#include "coordinator/text/reply/reply_format.h"

#include <algorithm>

#include "coordinator/text/reply/marker.h"

namespace caravan::text {

const ReplyRules::Tool* ReplyRules::FindTool(std::string_view name) const {
  const auto tool = std::ranges::find(tools, name, &Tool::name);
  return tool == tools.end() ? nullptr : &*tool;
}

bool PromptEndsWith(const MarkedText& prompt, std::string_view marker) {
  const size_t end = prompt.str().find_last_not_of(kWhitespace) + 1;
  return std::string_view(prompt.str()).substr(0, end).ends_with(marker) && prompt.Trusts(end - marker.size(), end);
}

}  // namespace caravan::text
