// A chat request, checked and brought into one shape for every chat format.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"
#include "coordinator/text/json.h"

namespace caravan {

inline constexpr std::array<std::string_view, 5> kRoles = {"system", "developer", "user", "assistant", "tool"};

// NOLINTNEXTLINE(bugprone-exception-escape): destroying JSON allocates.
struct Conversation {
  // Objects without null fields. `role` is one of kRoles and `content` is a list of strings. `tool_calls`, if present,
  // is not empty, and each has a `function` with a `name`, and `arguments` as a string or an object.
  Json messages = Json::array();

  Json tools;  // null, or a list of objects that is not empty

  // `chat_template_kwargs` and the request's `reasoning_effort`. `thinking` and `enable_thinking` are both there as
  // booleans, and agree, or neither is.
  Json options = Json::object();

  Json tool_choice;
  Json response_format;
  bool add_generation_prompt = true;
};

StatusOr<Conversation> ReadConversation(const Json& request);

// A field such as `tools`. To apply_chat_template it is a keyword argument like any other, so some clients send it
// among those.
inline const Json& Setting(const Json& request, const char* key) {
  return Member(Member(request, key).is_null() ? Member(request, "chat_template_kwargs") : request, key);
}

// A tool's `function`, or the tool itself if it is written without one.
inline const Json& FunctionOf(const Json& tool) { return tool.contains("function") ? Member(tool, "function") : tool; }

// "auto", "none" or "required", unless the choice is wrong.
std::string ToolChoiceMode(const Json& choice);

// A call's arguments as an object; nothing for a string that does not hold one.
std::optional<Json> ParseArguments(const Json& arguments);

// Pairs tool results with the calls of one assistant message, even where a client gave several calls one id.
class PendingCalls {
 public:
  PendingCalls() = default;
  explicit PendingCalls(const Json& message);

  // The position of the first call with the result's id that is not yet answered.
  std::optional<size_t> Answer(const Json& result);

 private:
  std::multimap<std::string, size_t> unanswered_;
};

}  // namespace caravan
