#include "coordinator/http/openai/openai_request.h"

#include <nlohmann/json.hpp>

#include "coordinator/http/api_limits.h"
#include "coordinator/http/generation_fields.h"
#include "coordinator/http/openai/openai_reply.h"
#include "coordinator/text/chat/chat_request.h"

namespace caravan::http {
namespace {

constexpr int kDefaultCompletionTokens = 16;

const text::Json& UnsupportedFields() {
  static const text::Json table = text::Json::parse(R"({
    "functions": [[]], "function_call": ["none", "auto"], "modalities": [["text"]], "audio": [],
    "web_search_options": [], "moderation": [], "suffix": [""]
  })");
  return table;
}

const text::Json& ChatOnlyFields() {
  static const text::Json table =
      text::Json::parse(R"({"tools": [[]], "tool_choice": ["none", "auto"], "response_format": [{"type": "text"}]})");
  return table;
}

// Reads the fields that completions and chat completions share. `request` must already have its prompts and defaults.
void ReadCommon(Fields& fields, const text::TextModel& text, const coordinator::ClusterStatus& cluster,
                GenerationRequest& request, OpenAiReplyOptions& reply) {
  fields.ReadInteger("n", request.samples, 1, kMaxChoices);
  const auto choices = static_cast<int>(request.prompts.size()) * request.samples;
  if (choices > kMaxChoices) {
    fields.Fail("n", fmt::format("{} choices are over the limit of {}; send several requests", choices, kMaxChoices));
  }
  const text::Json* best_of = fields.Find("best_of");
  if (best_of && *best_of != 1 && *best_of != request.samples) fields.Fail("best_of", "not supported, except as n");
  ReadGenerationSettings(fields, text, cluster, request);
  ReadStopStrings(fields, "stop", request);
  fields.Object("stream_options").ReadBool("include_usage", reply.stream_usage);
  fields.ReadBool("return_token_ids", reply.token_ids);
  fields.ReadBool("return_progress", reply.progress);
  reply.model = cluster.model;
  reply.choices = choices;
  reply.logprobs = request.sampling.top_logprobs.has_value();
}

// Reads `prompt`: one prompt or a list of them, each a string or a list of token ids.
StatusOr<std::vector<Echo>> ReadPrompts(Fields& fields, const text::Tokenizer& tokenizer, int vocabulary) {
  const text::Json* given = fields.Find("prompt");
  if (!given) return text::FieldError("prompt", "it is missing; give a text or a list of token ids");
  const bool several = given->is_array() && !given->empty() && !given->front().is_number();
  if (several && given->size() > kMaxChoices) fields.Reject("prompt", *given, fmt::format("at most {}", kMaxChoices));
  bool add_bos = true;
  fields.ReadBool("add_special_tokens", add_bos);

  std::vector<Echo> prompts;
  for (size_t i = 0; fields.status().ok() && i < (several ? given->size() : 1); ++i) {
    const text::Json& value = several ? (*given)[i] : *given;
    const std::string path = several ? fmt::format("prompt[{}]", i) : "prompt";
    if (value.is_array()) {
      prompts.push_back({.tokens = fields.ReadTokens(path, value, vocabulary)});
    } else if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      StatusOr<std::vector<TokenId>> tokens = tokenizer.Encode(text, {.add_bos = add_bos});
      if (!tokens.ok()) return text::FieldError(path, Message(tokens.status()));
      prompts.push_back({.tokens = *std::move(tokens), .text = text});
    } else {
      fields.Reject(path, value, "a text or a list of token ids");
    }
  }
  RETURN_IF_ERROR(fields.status());
  return prompts;
}

}  // namespace

StatusOr<ParsedRequest> ParseCompletionRequest(const text::Json& body, const text::TextModel& text,
                                               const coordinator::ClusterStatus& cluster) {
  Fields fields(body);
  fields.RefuseUnsupported(UnsupportedFields());
  fields.RefuseUnsupported(ChatOnlyFields());
  ASSIGN_OR_RETURN(std::vector<Echo> prompts, ReadPrompts(fields, *text.tokenizer, cluster.vocabulary));

  GenerationRequest request = {.max_new_tokens = kDefaultCompletionTokens, .sampling = text.sampling};
  for (const Echo& prompt : prompts) request.prompts.push_back({.tokens = prompt.tokens});
  fields.ReadInteger("max_tokens", request.max_new_tokens, 0);
  if (fields.Find("logprobs")) {
    fields.ReadInteger("logprobs", request.sampling.top_logprobs.emplace(), 0, kMaxTopLogprobs);
  }
  bool echo = false;
  fields.ReadBool("echo", echo);
  request.score_prompt = echo && request.sampling.top_logprobs;

  OpenAiReplyOptions reply;
  ReadCommon(fields, text, cluster, request, reply);
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(CheckFitsContext("prompt", request, cluster.plan.context));
  if (!echo) prompts.clear();
  return ParsedRequest{std::move(request), CompletionFormat(*text.tokenizer, std::move(reply), std::move(prompts))};
}

StatusOr<ParsedRequest> ParseChatCompletionRequest(const text::Json& body, const text::TextModel& text,
                                                   const coordinator::ClusterStatus& cluster) {
  Fields fields(body);
  fields.RefuseUnsupported(UnsupportedFields());
  if (const text::Json* echo = fields.Find("echo"); echo && *echo != false)
    fields.Fail("echo", "not supported in a chat");
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(const text::Conversation conversation, text::ReadChatRequest(body));
  ASSIGN_OR_RETURN(text::ChatPrompt prompt, text.chat->Render(conversation));

  GenerationRequest request = RequestFor(std::move(prompt), text);
  fields.ReadInteger("max_tokens", request.max_new_tokens, 1);
  fields.ReadInteger("max_completion_tokens", request.max_new_tokens, 1);
  bool logprobs = false;
  int top_logprobs = 0;
  fields.ReadBool("logprobs", logprobs);
  fields.ReadInteger("top_logprobs", top_logprobs, 0, kMaxTopLogprobs);
  if (logprobs) request.sampling.top_logprobs = top_logprobs;
  if (!logprobs && top_logprobs > 0) fields.Fail("top_logprobs", "it needs logprobs to be true");

  OpenAiReplyOptions reply;
  ReadCommon(fields, text, cluster, request, reply);
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(CheckFitsContext("messages", request, cluster.plan.context));
  return ParsedRequest{std::move(request), ChatCompletionFormat(*text.tokenizer, std::move(reply))};
}

}  // namespace caravan::http
