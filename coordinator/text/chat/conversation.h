// A chat request, whichever API it came through. Every chat API builds one, and every chat format reads one.
//
// A member named `field` or `..._field` says where the client wrote something, such as "input[3]". Errors quote it, so
// they name fields as the client's own API spells them.
//
// A member named `extra` is the object that a chat completion's client sent, with null in place of the values that were
// moved to typed members. Templates may read fields that Caravan does not know, and some print an object with its keys
// in the client's order. It is null for the other APIs.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/status.h"
#include "coordinator/text/json.h"

namespace caravan::text {

// NOLINTBEGIN(bugprone-exception-escape): destroying JSON allocates.

inline constexpr size_t kMaxTools = 2048;
inline constexpr size_t kMaxToolNameBytes = 256;

enum class ChatRole { kSystem, kDeveloper, kUser, kAssistant, kTool };

// Indexed by ChatRole.
inline constexpr std::array<std::string_view, 5> kRoleNames = {"system", "developer", "user", "assistant", "tool"};

inline std::string_view RoleName(ChatRole role) { return kRoleNames[static_cast<size_t>(role)]; }
std::optional<ChatRole> FindRole(std::string_view name);

struct TextPart {
  std::string text;
};

// Read a part with std::visit and a function for each kind, never with std::get or a generic lambda. A format that
// does not handle a new kind then fails to compile.
using ContentPart = std::variant<TextPart>;
using MessageContent = std::vector<ContentPart>;

// A function that the model may call.
struct ChatTool {
  std::string name;
  std::optional<std::string> description;
  Json parameters;      // a JSON Schema, or null for a function without arguments
  bool strict = false;  // refuse a schema that cannot be enforced in full

  Json extra;
  std::string field;  // of the object that has the name
  std::string parameters_field;
};

// A call that the model made in an earlier turn.
struct ToolCall {
  std::optional<std::string> id;
  std::string name;
  Json arguments;  // an object, or the text that the model wrote, which may have been cut short

  Json extra;
};

struct ChatMessage {
  ChatRole role = ChatRole::kUser;
  MessageContent content;
  std::optional<std::string> name;          // of the participant, or of the tool whose result this is
  std::optional<std::string> reasoning;     // the assistant's, before its content
  std::vector<ToolCall> tool_calls;         // the assistant's, after its content
  std::optional<std::string> tool_call_id;  // the call that a tool's result answers
  std::vector<ChatTool> tools;              // tools that become available with this message, as in Moonshot's API

  Json extra;
  std::string field;
};

struct ToolChoice {
  enum class Mode {
    kAuto,      // the reply may have calls
    kNone,      // it has none, although the prompt still declares the tools
    kRequired,  // it has at least one
    kNamed,     // it has exactly one, to the single tool in `allowed`
  };

  struct Name {
    std::string name;
    std::string field;
  };

  bool requires_call() const { return mode == Mode::kRequired || mode == Mode::kNamed; }

  Mode mode = Mode::kAuto;
  std::optional<std::vector<Name>> allowed;  // without this list, every tool is allowed
};

struct ResponseFormat {
  enum class Type { kText, kJsonObject, kJsonSchema };

  Type type = Type::kText;
  Json schema;          // for kJsonSchema
  bool strict = false;  // refuse a schema that cannot be enforced in full

  std::string field;
  std::string schema_field;
};

struct ThinkingOptions {
  std::optional<bool> enabled;        // unset leaves it to the model's default
  std::optional<std::string> effort;  // such as "low"; each model has its own levels
  bool keep_history = false;          // keep the reasoning of earlier turns in the prompt

  std::string effort_field;
};

struct Conversation {
  std::vector<ChatMessage> messages;
  std::vector<ChatTool> tools;
  ToolChoice tool_choice;
  bool parallel_tool_calls = true;
  ResponseFormat response_format;
  ThinkingOptions thinking;
  bool add_generation_prompt = true;      // end the prompt by opening the assistant's turn
  Json template_kwargs = Json::object();  // further variables for the chat template
};

// NOLINTEND(bugprone-exception-escape)

// Checks that a reply can be generated: the tools' number, names and schemas, the tool choice and the response format.
// The APIs' readers check only their own JSON's shape, and ChatFormat::Render calls this.
Status Validate(const Conversation& conversation);

// The part of Validate that a reader may call early, to bound the memory that it spends on tools.
Status ValidateToolCount(const Conversation& conversation);

// The conversation's tools and then its messages', in order.
std::vector<const ChatTool*> DeclaredTools(const Conversation& conversation);

// The declared tools that the tool choice allows. Of two with one name, only the later is callable.
std::vector<const ChatTool*> CallableTools(const Conversation& conversation);

// The `function` of a tool in OpenAI's JSON, or the tool itself if the client wrote it without that wrapper.
template <class MaybeConstJson>
MaybeConstJson& FunctionOf(MaybeConstJson& tool) {
  return tool.contains("function") ? tool["function"] : tool;
}

// A call's arguments as an object, or nothing if they are text that does not hold one.
std::optional<Json> ParseArguments(const Json& arguments);

// Pairs tool results with the calls of one assistant message, even where a client gave several calls one id.
class PendingCalls {
 public:
  PendingCalls() = default;
  explicit PendingCalls(const std::vector<ToolCall>& calls);

  // Marks the first unanswered call with the result's id as answered, and returns its position.
  std::optional<size_t> Answer(const ChatMessage& result);

 private:
  std::multimap<std::string, size_t> unanswered_;
};

}  // namespace caravan::text
