#include "coordinator/http/anthropic/anthropic_request.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "coordinator/http/anthropic/anthropic_reply.h"
#include "coordinator/http/chat_body.h"
#include "coordinator/http/generation_fields.h"
#include "coordinator/http/reply_json.h"

namespace caravan {
namespace {

const Json& UnsupportedFields() {
  static const Json table = Json::parse(R"({"container": [], "mcp_servers": [[]], "thread": []})");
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
  MessagesReader(Fields& request, const TextModel& text) : chat_(request, "messages", text) {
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
    for (const std::string& name : removed_tools_) chat_.RemoveTool(name);
  }

  ChatBody& chat() { return chat_; }

 private:
  using Visitor = std::function<void(Fields& block, const std::string& type, TextParts& parts)>;

  // The field is a string or a list of blocks. Those that are not text go to `visit`.
  static TextParts ReadContent(Fields& fields, std::string_view name, const Visitor& visit) {
    const Json* content = fields.Find(name);
    if (content && content->is_string()) return {StringOf(*content)};
    if (content && !content->is_array()) fields.Reject(name, *content, "a string or a list of blocks");
    TextParts parts;
    fields.ForEach(name, [&](Fields& block) {
      block.Require({"type"});
      const std::string& type = block.String("type");
      if (type == "text") {
        block.Require({"text"});
        parts.push_back(block.String("text"));
      } else if (IsTextDocument(block, type)) {
        parts.push_back(ReadDocument(block, type == "search_result", visit));
      } else {
        visit(block, type, parts);
      }
    });
    return parts;
  }

  // A search result has its content beside its source, which is a name. A document has it inside.
  static std::string ReadDocument(Fields& block, bool is_search_result, const Visitor& visit) {
    bool cite = false;
    block.Object("citations").ReadBool("enabled", cite);
    if (cite) block.Fail("citations", "not supported; leave it out");
    Fields owner = is_search_result ? block : block.Object("source");
    TextParts parts = {block.String("title"), block.String(is_search_result ? "source" : "context"),
                       owner.String("data")};
    const auto only_images = [&visit](Fields& inner, const std::string& type, TextParts& text) {
      type == "image" ? visit(inner, type, text) : RefusePart(inner, type);
    };
    std::ranges::move(ReadContent(owner, "content", only_images), std::back_inserter(parts));
    std::string text;
    for (const std::string& part : parts) {
      if (!part.empty()) text += part + "\n\n";
    }
    return text;
  }

  void ReadThinking(Fields& request) {
    const std::string& type =
        request.Object("thinking").Choice("type", {"enabled", "adaptive", "between_tools", "disabled"});
    if (!type.empty()) chat_.SetThinking(type != "disabled");
    request.Object("context_management").ForEach("edits", [this](Fields& edit) {
      const std::string& kind = edit.String("type");
      if (kind.starts_with("compact")) edit.Fail("type", "compaction is not supported; summarize in the client");
      const Json* keep = edit.Find("keep");
      if (kind.starts_with("clear_thinking") && keep && (*keep == "all" || Member(*keep, "type") == "all")) {
        chat_.KeepAllReasoning();
      }
    });
  }

  void ReadOutputConfig(Fields& request) {
    Fields config = request.Object("output_config");
    chat_.ReadEffort(config, "effort");
    Fields format = config.Find("format") ? config.Object("format") : request.Object("output_format");
    if (!config.Find("format") && !request.Find("output_format")) return;
    format.Choice("type", {"json_schema"});
    chat_.SetJsonSchema(format, /*strict=*/true);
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
    if (const Json* examples = tool.Find("input_examples"))
      description += "\n\nExample inputs: " + Serialize(*examples);
    chat_.AddTool(tool, "input_schema", tool.String("name"), description, tool.Find("input_schema"));
  }

  void ReadToolChoice(Fields& request) {
    if (!request.Find("tool_choice")) return;
    Fields choice = request.Object("tool_choice");
    choice.Require({"type"});
    const std::string& type = choice.Choice("type", {"auto", "any", "tool", "none"});
    if (type == "tool") choice.Require({"name"});
    chat_.SetToolChoice(type == "tool" ? NamedChoice(choice.String("name")) : Json(type == "any" ? "required" : type));
    bool one_call = false;
    choice.ReadBool("disable_parallel_tool_use", one_call);
    if (one_call) chat_.SetParallelCalls(false);
  }

  void ReadMessage(Fields& message, size_t& later_users) {
    message.Require({"role"});
    const std::string& role = message.Choice("role", {"user", "assistant", "system"});
    if (role == "system") {
      Fields config = message.Object("output_config");
      chat_.ReadEffort(config, "effort");
      return ReadSystem(message, "content", later_users == 0 || message.String("clear_at") != "next_user_message");
    }
    message.Require({"content"});
    if (role == "assistant") return ReadAssistant(message);
    --later_users;
    ReadUser(message);
  }

  void ReadSystem(Fields& fields, std::string_view name, bool shown) {
    TextParts parts = ReadContent(fields, name, [this](Fields& block, const std::string& type, TextParts& /*parts*/) {
      if (type != "tool_addition" && type != "tool_removal") return RefusePart(block, type);
      Fields tool = block.Object("tool");
      Fields definition = tool.Object("definition");
      const bool defined = tool.Choice("type", {"tool_reference", "tool_definition"}) == "tool_definition";
      const std::string& changed = (defined ? definition : tool).String("name");
      if (defined) {
        chat_.RemoveTool(changed);
        ReadTool(definition);
      }
      removed_tools_.erase(changed);
      if (type == "tool_removal") removed_tools_.insert(changed);
    });
    for (std::string& part : parts) part = WithoutBillingLine(std::move(part));
    std::erase(parts, "");
    if (shown && !parts.empty()) chat_.AddMessage("system", std::move(parts));
  }

  // Results go first, since they must follow their calls.
  void ReadUser(Fields& message) {
    bool has_results = false;
    TextParts parts =
        ReadContent(message, "content", [&](Fields& block, const std::string& type, TextParts& /*parts*/) {
          if (type != "tool_result") return RefusePart(block, type);
          has_results = true;
          ReadResult(block);
        });
    if (!has_results || !parts.empty()) chat_.AddMessage("user", std::move(parts));
  }

  void ReadResult(Fields& result) {
    result.Require({"tool_use_id"});
    TextParts parts = ReadContent(result, "content", [](Fields& block, const std::string& type, TextParts& text) {
      if (type == "image" || type == "document") return text.push_back(UnreadablePart(type));
      if (type != "tool_reference") return RefusePart(block, type);
      text.push_back(fmt::format("The tool {} is available.\n", block.String("tool_name")));
    });
    bool failed = result.Choice("status", {"completed", "failed"}) == "failed";
    result.ReadBool("is_error", failed);
    if (failed) parts.insert(parts.begin(), "Error: ");
    chat_.AddResult(result.String("tool_use_id"), std::move(parts));
  }

  void ReadAssistant(Fields& message) {
    const auto visit = [this](Fields& block, const std::string& type, TextParts& /*parts*/) {
      if (type == "thinking") {
        const std::string& thinking = block.String("thinking");
        chat_.AddReasoning(thinking.empty() ? UnpackReasoning(block.String("signature")) : thinking);
      } else if (type == "tool_use") {
        block.Require({"id", "name", "input"});
        block.Object("input");
        if (block.status().ok()) chat_.AddCall(block.String("id"), block.String("name"), *block.Find("input"));
      } else if (type != "redacted_thinking") {
        RefusePart(block, type);
      }
    };
    chat_.AddMessage("assistant", ReadContent(message, "content", visit));
  }

  ChatBody chat_;
  std::set<std::string> removed_tools_;
};

}  // namespace

StatusOr<Translation> TranslateMessage(const Json& body, const TextModel& text, const ClusterStatus& cluster) {
  Fields fields(body);
  fields.Require({"max_tokens"});
  if (fields.Find("compaction")) fields.Fail("compaction", "not supported; summarize in the client");
  MessagesReader reader(fields, text);
  if (reader.chat().EndsWithAssistant()) {
    fields.Fail("messages", "a prefill of the assistant's reply is not supported; end with a message from the user");
  }
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(ChatPrompt prompt, reader.chat().Render());

  GenerationRequest request = RequestFor(std::move(prompt), text);
  fields.ReadInteger("max_tokens", request.max_new_tokens, 0);
  request.only_warm_cache = request.max_new_tokens == 0;
  ReadSettings(fields, text, cluster, request);
  ReadStopStrings(fields, "stop_sequences", request);
  const bool omit_thinking = fields.Object("thinking").String("display") == "omitted";
  RETURN_IF_ERROR(fields.status());
  if (const int context = cluster.plan.context; !Fits(request.prompts.front(), request, context)) {
    // Claude Code shortens its conversation when it finds these first words and numbers.
    return Invalid(
        "prompt is too long: {} tokens > {} maximum, which leaves one of the context's {} for the reply; "
        "shorten it, or start the cluster with a longer context",
        request.prompts.front().tokens.size(), context - 1, context);
  }
  return Translation{std::move(request), MessageFormat(cluster.model, omit_thinking)};
}

StatusOr<Json> CountMessageTokens(const TextModel& text, const Json& body) {
  Fields fields(body);
  MessagesReader reader(fields, text);
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(const size_t count, reader.chat().CountTokens());
  return StatusOr<Json>(absl::in_place, Json{{"input_tokens", count}});
}

}  // namespace caravan
