#include "coordinator/http/openai/responses_request.h"

#include <algorithm>
#include <utility>

#include "coordinator/http/api_limits.h"
#include "coordinator/http/conversation_fields.h"
#include "coordinator/http/generation_fields.h"
#include "coordinator/http/openai/responses_reply.h"
#include "coordinator/http/reply_json.h"
#include "coordinator/text/chat/chat_request.h"

namespace caravan::http {
namespace {

constexpr std::string_view kNotStored = "not supported, since Caravan stores no responses; send every item in `input`";

const text::Json& UnsupportedFields() {
  static const text::Json table =
      text::Json::parse(R"({"background": [false], "prompt": [], "context_management": [[]], "moderation": []})");
  return table;
}

// Models know neither namespaces nor free-form tools, so each tool becomes a function with a name of its own.
std::string FunctionName(const std::string& tool_namespace, const std::string& name) {
  return fmt::format("{}{}{}", tool_namespace, tool_namespace.empty() || tool_namespace.ends_with("__") ? "" : "__",
                     name);
}

std::string FunctionName(Fields& reference) {
  reference.Require({"name"});
  return FunctionName(reference.String("namespace"), reference.String("name"));
}

text::ToolChoice::Name ReadToolName(Fields& reference) { return {FunctionName(reference), reference.Path("name")}; }

const text::Json& FreeFormSchema() {
  static const text::Json schema = {{"type", "object"},
                                    {"properties", {{kFreeFormArgument, {{"type", "string"}}}}},
                                    {"required", text::Json::array({kFreeFormArgument})},
                                    {"additionalProperties", false}};
  return schema;
}

// Reads a field that is a string or a list of parts.
text::MessageContent ReadContent(Fields& item, std::string_view name, bool from_tool) {
  item.Require({name});
  const text::Json* content = item.Find(name);
  if (content && content->is_string()) return {text::TextPart{text::StringOf(*content)}};
  if (content && !content->is_array()) item.Reject(name, *content, "a string or a list of parts");
  text::MessageContent parts;
  item.ForEach(name, [&](Fields& part) {
    part.Require({"type"});
    const std::string& type = part.String("type");
    if (type == "input_text" || type == "output_text" || type == "text" || type == "refusal") {
      const char* key = type == "refusal" ? "refusal" : "text";
      part.Require({key});
      parts.emplace_back(text::TextPart{part.String(key)});
    } else if (from_tool && (type == "input_image" || type == "input_file" || type == "input_audio")) {
      parts.emplace_back(OmittedPartNote(type.substr(type.find('_') + 1)));
    } else {
      RefusePart(part, type);
    }
  });
  return parts;
}

// Clients send back different parts of a reasoning item, so this takes the first that has any text.
std::string ReadReasoning(Fields& item) {
  std::string text;
  const auto append = [&text](Fields& part) { text += part.String("text"); };
  item.ForEach("content", append);
  if (text.empty()) text = UnpackReasoning(item.String("encrypted_content"));
  if (text.empty()) item.ForEach("summary", append);
  return text;
}

class InputReader {
 public:
  // A reader is used for one request.
  StatusOr<text::Conversation> Read(Fields& request, const text::TextModel& text) {
    for (const char* name : {"previous_response_id", "conversation"}) {
      if (request.Find(name)) request.Fail(name, kNotStored);
    }
    if (request.Find("response_format")) request.Fail("response_format", "this API takes it as `text.format`");
    request.RefuseUnsupported(UnsupportedFields());
    ReadTools(request);
    ReadToolChoice(request);
    ReadFormat(request.Object("text"));
    Fields reasoning = request.Object("reasoning");
    ReadReasoningEffort(reasoning, text, conversation_.thinking);
    conversation_.thinking.keep_history = reasoning.String("context") == "all_turns";
    ReadInput(request);
    return FinishConversation(request, std::move(conversation_));
  }

  std::map<std::string, ResponseTool>& tools() { return tools_; }

 private:
  // Codex offers web search and image generation beside its functions by default, and works without them.
  void ReadTools(Fields& owner) {
    bool has_functions = false;
    owner.ForEach("tools", [&has_functions](Fields& tool) { has_functions |= tool.String("type") == "function"; });
    owner.ForEach("tools", [&](Fields& tool) {
      const std::string& type = tool.String("type");
      if (type == "namespace") {
        tool.Require({"name"});
        std::string namespace_description = tool.String("description");  // only the first member repeats it
        tool.ForEach("tools", [&](Fields& member) {
          ReadTool(member, tool.String("name"), std::exchange(namespace_description, {}));
        });
      } else if (!has_functions || (!type.starts_with("web_search") && type != "image_generation")) {
        ReadTool(tool, "", "");
      }
    });
  }

  void ReadTool(Fields& tool, const std::string& tool_namespace, const std::string& namespace_description) {
    tool.Require({"type"});
    const std::string& type = tool.String("type");
    const bool free_form = type == "custom";
    if (!free_form && type != "function") {
      return tool.Fail("type", fmt::format("'{:.40}' is one of OpenAI's own tools, which Caravan does not have; define "
                                           "a function",
                                           type));
    }
    tool.Require({"name"});
    std::string description = tool.String("description");
    if (Fields format = tool.Object("format"); format.String("type") == "grammar") {
      description += fmt::format("\n\n`{}` must follow this {} grammar:\n{}", kFreeFormArgument,
                                 format.String("syntax"), format.String("definition"));
    }
    if (!namespace_description.empty())
      description += fmt::format("\n\nAbout the `{}` tools: {}", tool_namespace, namespace_description);
    const std::string name = FunctionName(tool_namespace, tool.String("name"));
    // Every member copies its namespace, so a long one is refused before it multiplies.
    if (name.size() > text::kMaxToolNameBytes) {
      return tool.Reject("name", name, fmt::format("at most {} bytes, with its namespace", text::kMaxToolNameBytes));
    }
    tools_[name] = {.name = tool.String("name"), .tool_namespace = tool_namespace, .free_form = free_form};
    const text::Json* schema = free_form ? &FreeFormSchema() : tool.Find("parameters");
    AddTool(tool, name, description, "parameters", schema, conversation_);
  }

  void ReadToolChoice(Fields& request) {
    request.ReadBool("parallel_tool_calls", conversation_.parallel_tool_calls);
    const text::Json* given = request.Find("tool_choice");
    if (!given) return;
    text::ToolChoice& choice = conversation_.tool_choice;
    const auto set_mode = [&choice](std::string_view name) {
      choice.mode = text::FindToolChoiceMode(name).value_or(choice.mode);
    };
    if (!given->is_object()) return set_mode(request.Choice("tool_choice", {"auto", "required", "none"}));

    Fields object = request.Object("tool_choice");
    object.Require({"type"});
    std::vector<text::ToolChoice::Name>& allowed = choice.allowed.emplace();
    if (object.Choice("type", {"function", "custom", "allowed_tools"}) == "allowed_tools") {
      object.Require({"mode", "tools"});
      set_mode(object.Choice("mode", {"auto", "required"}));
      object.ForEach("tools", [&allowed](Fields& tool) { allowed.push_back(ReadToolName(tool)); });
    } else {
      choice.mode = text::ToolChoice::Mode::kNamed;
      allowed.push_back(ReadToolName(object));
    }
  }

  void ReadFormat(Fields text) {
    if (!text.Find("format")) return;
    Fields format = text.Object("format");
    format.Require({"type"});
    const std::string& type = format.Choice("type", {"text", "json_object", "json_schema"});
    bool strict = false;
    format.ReadBool("strict", strict);
    if (type == "json_object") {
      conversation_.response_format = {.type = text::ResponseFormat::Type::kJsonObject, .field = format.Path()};
    }
    if (type == "json_schema") conversation_.response_format = ReadJsonSchemaFormat(format, strict);
  }

  void ReadInput(Fields& request) {
    const auto add_text = [&](text::ChatRole role, const char* field) {
      conversation_.messages.push_back(
          {.role = role, .content = {text::TextPart{request.String(field)}}, .field = field});
    };
    if (!request.String("instructions").empty()) add_text(text::ChatRole::kSystem, "instructions");
    const text::Json* input = request.Find("input");
    if (input && input->is_string()) return add_text(text::ChatRole::kUser, "input");
    if (input && !input->is_array()) request.Reject("input", *input, "a string or a list of items");
    request.ForEach("input", [this](Fields& item) { ReadItem(item); });
    if (conversation_.messages.empty())
      request.Fail("input", "it is missing or empty; give a string or a list of items");
  }

  void ReadItem(Fields& item) {
    const std::string& type = item.String("type");
    if (type == "item_reference" || (type.empty() && item.Find("id") && !item.Find("role"))) {
      item.Fail({}, fmt::format("'item_reference' is {}", kNotStored));
    } else if (type.empty() || type == "message") {
      item.Require({"role"});
      const auto role = text::FindRole(item.Choice("role", {"user", "assistant", "system", "developer"}));
      if (role) AddMessage(item, *role, ReadContent(item, "content", /*from_tool=*/false), conversation_);
    } else if (type == "reasoning") {
      AddReasoning(item, ReadReasoning(item), conversation_);
    } else if (type == "function_call") {
      item.Require({"call_id", "arguments"});
      AddToolCall(item, {item.String("call_id"), FunctionName(item), item.String("arguments")}, conversation_);
    } else if (type == "custom_tool_call") {
      item.Require({"call_id", "input"});
      const text::Json arguments = {{kFreeFormArgument, item.String("input")}};
      AddToolCall(item, {item.String("call_id"), FunctionName(item), arguments}, conversation_);
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      item.Require({"call_id"});
      const std::string& call_id = item.String("call_id");
      AddToolResult(item, call_id, ReadContent(item, "output", /*from_tool=*/true), conversation_);
    } else if (type == "additional_tools") {
      ReadTools(item);
    } else {
      item.Fail("type", fmt::format("'{:.40}' is not supported; remove this item", type));
    }
  }

  text::Conversation conversation_;
  std::map<std::string, ResponseTool> tools_;
};

bool Includes(Fields& fields, const char* name) {
  const text::Json* include = fields.Find("include");
  if (!include) return false;
  if (!include->is_array()) fields.Reject("include", *include, "a list");
  return std::find(include->begin(), include->end(), name) != include->end();
}

// The request's fields that the response object repeats.
text::Json Echoed(const Fields& fields, const GenerationRequest& request, const std::string& model) {
  static const text::Json defaults = text::Json::parse(R"({
    "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true,
    "reasoning": {"effort": null, "summary": null}, "text": {"format": {"type": "text"}}, "tool_choice": "auto",
    "tools": [], "top_logprobs": 0, "user": null
  })");
  // This writes the shortest digits that give the same float: 0.95, not 0.949999988.
  const auto plain = [](float value) { return text::Json::parse(fmt::format("{}", value)); };
  text::Json echoed = {{"model", model},
                       {"temperature", plain(request.sampling.temperature)},
                       {"top_p", plain(request.sampling.top_p)},
                       {"background", false},
                       {"previous_response_id", nullptr},
                       {"store", false},
                       {"truncation", "disabled"}};
  for (const auto& [name, value] : text::MembersOf(defaults))
    echoed[name] = fields.Find(name) ? *fields.Find(name) : value;
  return echoed;
}

}  // namespace

StatusOr<ParsedRequest> ParseResponsesRequest(const text::Json& body, const text::TextModel& text,
                                              const coordinator::ClusterStatus& cluster) {
  Fields fields(body);
  InputReader reader;
  ASSIGN_OR_RETURN(const text::Conversation conversation, reader.Read(fields, text));
  ASSIGN_OR_RETURN(text::ChatPrompt prompt, text.chat->Render(conversation));

  GenerationRequest request = RequestFor(std::move(prompt), text);
  fields.ReadInteger("max_output_tokens", request.max_new_tokens, 1);
  fields.Object("prompt_cache_options").ReadBool("prewarm", request.prefill_only);
  ReadGenerationSettings(fields, text, cluster, request);
  ReadStopStrings(fields, "stop", request);
  int top_logprobs = 0;
  fields.ReadInteger("top_logprobs", top_logprobs, 0, kMaxTopLogprobs);
  const bool logprobs = Includes(fields, "message.output_text.logprobs") || top_logprobs > 0;
  if (logprobs) request.sampling.top_logprobs = top_logprobs;
  ResponseOptions options = {.tools = std::move(reader.tools()),
                             .logprobs = logprobs,
                             .packed_reasoning = Includes(fields, "reasoning.encrypted_content"),
                             .prewarm = request.prefill_only};
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(CheckFitsContext("input", request, cluster.plan.context));
  auto format = ResponsesFormat(*text.tokenizer, Echoed(fields, request, cluster.model), std::move(options));
  return ParsedRequest{std::move(request), std::move(format)};
}

StatusOr<text::Json> CountResponseTokens(const text::TextModel& text, const text::Json& body) {
  Fields fields(body);
  ASSIGN_OR_RETURN(const text::Conversation conversation, InputReader().Read(fields, text));
  ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, text.chat->Tokenize(conversation));
  return StatusOr<text::Json>(absl::in_place,
                              text::Json{{"object", "response.input_tokens"}, {"input_tokens", tokens.size()}});
}

}  // namespace caravan::http
