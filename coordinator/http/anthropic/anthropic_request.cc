#include "coordinator/http/anthropic/anthropic_request.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "coordinator/http/anthropic/anthropic_reply.h"
#include "coordinator/http/conversation_fields.h"
#include "coordinator/http/generation_fields.h"
#include "coordinator/http/reply_json.h"

namespace caravan::http {
namespace {

const text::Json& UnsupportedFields() {
  static const text::Json table = text::Json::parse(R"({"container": [], "mcp_servers": [[]], "thread": []})");
  return table;
}

// Claude Code's system prompt has a line like "x-anthropic-billing-header: cc_version=2.1; cch=fa690;". It means
// nothing to a model and changes with every request, so nothing after it could come from the prompt cache.
std::string WithoutBillingLine(std::string text) {
  constexpr std::string_view kLabel = "x-anthropic-billing-header:";
  const size_t begin = text.find(kLabel);
  if (begin == std::string::npos || (begin > 0 && text[begin - 1] != '\n')) return text;
  size_t end = begin + kLabel.size();
  while (true) {
    end = std::min(text.find_first_not_of(" ;", end), text.size());
    const std::string_view word = std::string_view(text).substr(end, text.find_first_of(" ;\r\n", end) - end);
    if (word.find('=') == std::string_view::npos) break;
    end += word.size();
  }
  return text.erase(begin, text.find_first_not_of("\r\n", end) - begin);
}

bool IsTextDocument(Fields& block, std::string_view type) {
  if (type != "document") return type == "search_result";
  const std::string& source = block.Object("source").String("type");
  return source == "text" || source == "content";
}

class MessagesReader {
 public:
  explicit MessagesReader(const text::TextModel& text) : text_(text) {}

  // A reader is used for one request.
  StatusOr<text::Conversation> Read(Fields& request) {
    request.RefuseUnsupported(UnsupportedFields());
    if (request.Object("resumption").Find("token")) {
      request.Fail("resumption.token", "not supported, since Caravan stores no turns; leave it out");
    }
    request.Require({"messages"});
    ReadThinking(request);
    ReadOutputConfig(request);
    request.ForEach("tools", [this](Fields& tool) { ReadTool(tool); });
    ReadToolChoice(request);
    ReadSystem(request, "system", /*shown=*/true);

    size_t later_users = 0;
    request.ForEach("messages", [&](Fields& message) { later_users += message.String("role") == "user" ? 1 : 0; });
    if (later_users == 0) request.Fail("messages", "it has no message from the user; give at least one");
    request.ForEach("messages", [&](Fields& message) { ReadMessage(message, later_users); });
    std::erase_if(conversation_.tools,
                  [this](const text::ChatTool& tool) { return removed_tools_.contains(tool.name); });
    return FinishConversation(request, std::move(conversation_));
  }

 private:
  using Visitor = std::function<void(Fields& block, const std::string& type, text::MessageContent& parts)>;

  // Reads a field that is a string or a list of blocks. Blocks that are not text go to `visit`.
  static text::MessageContent ReadContent(Fields& fields, std::string_view name, const Visitor& visit) {
    const text::Json* content = fields.Find(name);
    if (content && content->is_string()) return {text::TextPart{text::StringOf(*content)}};
    if (content && !content->is_array()) fields.Reject(name, *content, "a string or a list of blocks");
    text::MessageContent parts;
    fields.ForEach(name, [&](Fields& block) {
      block.Require({"type"});
      const std::string& type = block.String("type");
      if (type == "text") {
        block.Require({"text"});
        parts.emplace_back(text::TextPart{block.String("text")});
      } else if (IsTextDocument(block, type)) {
        parts.emplace_back(ReadDocument(block, type == "search_result", visit));
      } else {
        visit(block, type, parts);
      }
    });
    return parts;
  }

  // In a search result, `source` is a string and `content` is beside it. In a document, the content is inside `source`.
  static text::TextPart ReadDocument(Fields& block, bool is_search_result, const Visitor& visit) {
    bool cite = false;
    block.Object("citations").ReadBool("enabled", cite);
    if (cite) block.Fail("citations", "not supported; leave it out");
    Fields owner = is_search_result ? block : block.Object("source");
    text::TextPart document;
    const auto add_paragraph = [&document](const text::TextPart& part) {
      if (!part.text.empty()) document.text += part.text + "\n\n";
    };
    add_paragraph({block.String("title")});
    add_paragraph({block.String(is_search_result ? "source" : "context")});
    add_paragraph({owner.String("data")});
    const auto only_images = [&visit](Fields& inner, const std::string& type, text::MessageContent& parts) {
      type == "image" ? visit(inner, type, parts) : RefusePart(inner, type);
    };
    for (const text::ContentPart& part : ReadContent(owner, "content", only_images)) std::visit(add_paragraph, part);
    return document;
  }

  void ReadThinking(Fields& request) {
    const std::string& type =
        request.Object("thinking").Choice("type", {"enabled", "adaptive", "between_tools", "disabled"});
    if (!type.empty()) conversation_.thinking.enabled = type != "disabled";
    request.Object("context_management").ForEach("edits", [this](Fields& edit) {
      const std::string& kind = edit.String("type");
      if (kind.starts_with("compact")) edit.Fail("type", "compaction is not supported; summarize in the client");
      const text::Json* keep = edit.Find("keep");
      if (kind.starts_with("clear_thinking") && keep && (*keep == "all" || text::Member(*keep, "type") == "all")) {
        conversation_.thinking.keep_history = true;
      }
    });
  }

  void ReadOutputConfig(Fields& request) {
    Fields config = request.Object("output_config");
    ReadReasoningEffort(config, text_, conversation_.thinking);
    Fields format = config.Find("format") ? config.Object("format") : request.Object("output_format");
    if (!config.Find("format") && !request.Find("output_format")) return;
    format.Choice("type", {"json_schema"});
    conversation_.response_format = ReadJsonSchemaFormat(format, /*strict=*/true);
  }

  // A tool with `defer_loading` is declared like any other: declaring it later would change the start of the prompt.
  void ReadTool(Fields& tool) {
    if (const std::string& type = tool.String("type"); !type.empty() && type != "custom") {
      return tool.Fail("type", fmt::format("'{:.40}' is one of Anthropic's own tools, which Caravan does not have; "
                                           "define a tool with an input_schema",
                                           type));
    }
    tool.Require({"name", "input_schema"});
    std::string description = tool.String("description");
    if (const text::Json* examples = tool.Find("input_examples"))
      description += "\n\nExample inputs: " + text::Serialize(*examples);
    AddTool(tool, tool.String("name"), description, "input_schema", tool.Find("input_schema"), conversation_);
  }

  void ReadToolChoice(Fields& request) {
    if (!request.Find("tool_choice")) return;
    Fields choice = request.Object("tool_choice");
    choice.Require({"type"});
    const std::string& type = choice.Choice("type", {"auto", "any", "tool", "none"});
    if (type == "any") conversation_.tool_choice.mode = text::ToolChoice::Mode::kRequired;
    if (type == "none") conversation_.tool_choice.mode = text::ToolChoice::Mode::kNone;
    if (type == "tool") {
      choice.Require({"name"});
      conversation_.tool_choice.mode = text::ToolChoice::Mode::kNamed;
      conversation_.tool_choice.allowed.emplace().push_back({choice.String("name"), choice.Path("name")});
    }
    bool one_call = false;
    choice.ReadBool("disable_parallel_tool_use", one_call);
    conversation_.parallel_tool_calls = !one_call;
  }

  void ReadMessage(Fields& message, size_t& later_users) {
    message.Require({"role"});
    const std::string& role = message.Choice("role", {"user", "assistant", "system"});
    if (role == "system") {
      Fields config = message.Object("output_config");
      ReadReasoningEffort(config, text_, conversation_.thinking);
      return ReadSystem(message, "content", later_users == 0 || message.String("clear_at") != "next_user_message");
    }
    message.Require({"content"});
    if (role == "assistant") return ReadAssistant(message);
    --later_users;
    ReadUser(message);
  }

  void ReadSystem(Fields& fields, std::string_view name, bool shown) {
    text::MessageContent parts =
        ReadContent(fields, name, [this](Fields& block, const std::string& type, text::MessageContent& /*parts*/) {
          if (type != "tool_addition" && type != "tool_removal") return RefusePart(block, type);
          Fields tool = block.Object("tool");
          Fields definition = tool.Object("definition");
          const bool defined = tool.Choice("type", {"tool_reference", "tool_definition"}) == "tool_definition";
          const std::string& changed = (defined ? definition : tool).String("name");
          if (defined) {
            std::erase_if(conversation_.tools, [&changed](const text::ChatTool& old) { return old.name == changed; });
            ReadTool(definition);
          }
          removed_tools_.erase(changed);
          if (type == "tool_removal") removed_tools_.insert(changed);
        });
    if (!shown) return;
    text::ChatMessage message = {.role = text::ChatRole::kSystem, .field = fields.Path(name)};
    const auto add = [&message](text::TextPart& part) {
      part.text = WithoutBillingLine(std::move(part.text));
      if (!part.text.empty()) message.content.emplace_back(std::move(part));
    };
    for (text::ContentPart& part : parts) std::visit(add, part);
    if (!message.content.empty()) conversation_.messages.push_back(std::move(message));
  }

  // Tool results are added before the user's text, since they must directly follow their calls.
  void ReadUser(Fields& message) {
    bool has_results = false;
    text::MessageContent parts =
        ReadContent(message, "content", [&](Fields& block, const std::string& type, text::MessageContent& /*parts*/) {
          if (type != "tool_result") return RefusePart(block, type);
          has_results = true;
          ReadResult(block);
        });
    if (!has_results || !parts.empty()) AddMessage(message, text::ChatRole::kUser, std::move(parts), conversation_);
  }

  void ReadResult(Fields& result) {
    result.Require({"tool_use_id"});
    const auto visit = [](Fields& block, const std::string& type, text::MessageContent& parts) {
      if (type == "image" || type == "document") {
        parts.emplace_back(OmittedPartNote(type));
      } else if (type == "tool_reference") {
        parts.emplace_back(text::TextPart{fmt::format("The tool {} is available.\n", block.String("tool_name"))});
      } else {
        RefusePart(block, type);
      }
    };
    text::MessageContent content = ReadContent(result, "content", visit);
    bool failed = result.Choice("status", {"completed", "failed"}) == "failed";
    result.ReadBool("is_error", failed);
    if (failed) content.insert(content.begin(), text::TextPart{"Error: "});
    AddToolResult(result, result.String("tool_use_id"), std::move(content), conversation_);
  }

  void ReadAssistant(Fields& message) {
    const auto visit = [&](Fields& block, const std::string& type, text::MessageContent& /*parts*/) {
      if (type == "thinking") {
        const std::string& thinking = block.String("thinking");
        AddReasoning(message, thinking.empty() ? UnpackReasoning(block.String("signature")) : thinking, conversation_);
      } else if (type == "tool_use") {
        block.Require({"id", "name", "input"});
        block.Object("input");
        if (!block.status().ok()) return;
        AddToolCall(message, {block.String("id"), block.String("name"), *block.Find("input")}, conversation_);
      } else if (type != "redacted_thinking") {
        RefusePart(block, type);
      }
    };
    AddMessage(message, text::ChatRole::kAssistant, ReadContent(message, "content", visit), conversation_);
  }

  const text::TextModel& text_;
  text::Conversation conversation_;
  std::set<std::string> removed_tools_;
};

}  // namespace

StatusOr<ParsedRequest> ParseMessagesRequest(const text::Json& body, const text::TextModel& text,
                                             const coordinator::ClusterStatus& cluster) {
  Fields fields(body);
  fields.Require({"max_tokens"});
  if (fields.Find("compaction")) fields.Fail("compaction", "not supported; summarize in the client");
  ASSIGN_OR_RETURN(const text::Conversation conversation, MessagesReader(text).Read(fields));
  if (EndsWithAssistant(conversation)) {
    return text::FieldError("messages",
                            "a prefill of the assistant's reply is not supported; end with a message from the user");
  }
  ASSIGN_OR_RETURN(text::ChatPrompt prompt, text.chat->Render(conversation));

  GenerationRequest request = RequestFor(std::move(prompt), text);
  fields.ReadInteger("max_tokens", request.max_new_tokens, 0);
  request.prefill_only = request.max_new_tokens == 0;
  ReadGenerationSettings(fields, text, cluster, request);
  ReadStopStrings(fields, "stop_sequences", request);
  const bool omit_thinking = fields.Object("thinking").String("display") == "omitted";
  RETURN_IF_ERROR(fields.status());
  if (const int context = cluster.plan.context; !FitsContext(request.prompts.front(), request, context)) {
    // Claude Code shortens its conversation when it finds these first words and numbers.
    return Invalid(
        "prompt is too long: {} tokens > {} maximum, which leaves one of the context's {} for the reply; "
        "shorten it, or start the cluster with a longer context",
        request.prompts.front().tokens.size(), context - 1, context);
  }
  return ParsedRequest{std::move(request), MessageFormat(cluster.model, omit_thinking)};
}

StatusOr<text::Json> CountMessageTokens(const text::TextModel& text, const text::Json& body) {
  Fields fields(body);
  ASSIGN_OR_RETURN(const text::Conversation conversation, MessagesReader(text).Read(fields));
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, text.chat->Tokenize(conversation));
  return StatusOr<text::Json>(absl::in_place, text::Json{{"input_tokens", tokens.size()}});
}

}  // namespace caravan::http
