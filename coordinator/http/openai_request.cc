#include "coordinator/http/openai_request.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <random>

#include "base/parse.h"
#include "coordinator/http/api_limits.h"
#include "coordinator/http/openai_reply.h"

namespace caravan {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kDefaultCompletionTokens = 16;

// Fields of OpenAI's, vLLM's and llama.cpp's that would change the output, and the values with which they do not.
// Any field that is neither here nor read below is taken to change nothing.
const Json& UnsupportedFields() {
  static const Json fields = Json::parse(R"({
    "response_format": [{"type": "text"}], "tool_choice": ["none", "auto"], "functions": [[]],
    "function_call": ["none", "auto"], "modalities": [["text"]], "audio": [], "web_search_options": [], "suffix": [""],

    "min_tokens": [0], "use_beam_search": [false], "prompt_logprobs": [], "truncate_prompt_tokens": [],
    "include_stop_str_in_output": [false], "skip_special_tokens": [true], "bad_words": [[]], "allowed_token_ids": [],
    "structured_outputs": [], "guided_json": [], "guided_regex": [], "guided_choice": [], "guided_grammar": [],
    "chat_template": [], "continue_final_message": [false], "prompt_embeds": [],

    "grammar": [""], "json_schema": [], "n_predict": [-1], "repeat_penalty": [1], "typical_p": [1], "mirostat": [0],
    "dry_multiplier": [0], "xtc_probability": [0], "dynatemp_range": [0]
  })");
  return fields;
}

void RefuseUnsupported(Fields& fields) {
  for (const auto& [name, harmless] : UnsupportedFields().get_ref<const Json::object_t&>()) {
    const Json* value = fields.Find(name);
    if (value && std::find(harmless.begin(), harmless.end(), *value) == harmless.end()) {
      fields.Fail(name, harmless.empty() ? "not supported; leave it out"
                                         : "not supported, except as " + Serialize(harmless.front()));
    }
  }
  const Json* tools = fields.Find("tools");
  const Json* tool_choice = fields.Find("tool_choice");
  if (tools && *tools != Json::array() && !(tool_choice && *tool_choice == "none")) {
    fields.Fail("tools", "tool calls are not supported; leave the tools out, or set tool_choice to \"none\"");
  }
}

// As in llama.cpp and vLLM, -1 asks for a random seed.
uint64_t ReadSeed(Fields& fields) {
  const Json* seed = fields.Find("seed");
  if (seed && !seed->is_number_integer()) {
    fields.Reject("seed", *seed, "a whole number of 64 bits");
  } else if (seed && (seed->is_number_unsigned() || *seed != -1)) {
    return seed->get<uint64_t>();
  }
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

void ReadLogitBias(Fields& fields, int vocabulary, std::vector<LogitBias>& biases) {
  const Json* given = fields.Find("logit_bias");
  if (!given || *given == Json::array()) return;
  if (!given->is_object()) return fields.Reject("logit_bias", *given, "an object from token ids to numbers");
  for (const auto& [key, value] : given->get_ref<const Json::object_t&>()) {
    const StatusOr<int> token = ParseInteger(key, 0, vocabulary - 1);
    if (!token.ok()) return fields.Reject("logit_bias", key, fmt::format("a token id from 0 to {}", vocabulary - 1));
    biases.push_back({.token = *token});
    fields.ReadNumber(fmt::format("logit_bias.{}", *token), value, biases.back().bias, -100, 100);
  }
}

void ReadSampling(Fields& fields, int vocabulary, SamplingParams& sampling) {
  fields.ReadNumber("temperature", sampling.temperature, 0, 100);
  fields.ReadNumber("top_p", sampling.top_p, 0, 1);
  fields.ReadNumber("min_p", sampling.min_p, 0, 1);
  fields.ReadInteger("top_k", sampling.top_k, -1, kMaxInt);
  sampling.top_k = std::max(sampling.top_k, 0);
  fields.ReadNumber("presence_penalty", sampling.presence_penalty, -2, 2);
  fields.ReadNumber("frequency_penalty", sampling.frequency_penalty, -2, 2);
  fields.ReadNumber("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  ReadLogitBias(fields, vocabulary, sampling.logit_bias);
  sampling.seed = ReadSeed(fields);
}

void ReadStops(Fields& fields, const TextModel& text, int vocabulary, GenerationRequest& request) {
  if (const Json* stop = fields.Find("stop")) {
    const Json list = stop->is_array() ? *stop : Json::array({*stop});
    if (list.size() > kMaxStops) return fields.Reject("stop", list, fmt::format("at most {} strings", kMaxStops));
    for (const Json& item : list) {
      if (!item.is_string() || item.get_ref<const std::string&>().size() > kMaxStopBytes) {
        return fields.Reject("stop", item, fmt::format("strings of at most {} bytes", kMaxStopBytes));
      }
      request.stop_strings.push_back(item.get<std::string>());
    }
  }
  if (const Json* ids = fields.Find("stop_token_ids")) {
    if (ids->size() > kMaxStops) return fields.Reject("stop_token_ids", *ids, fmt::format("at most {} ids", kMaxStops));
    request.stop_tokens = fields.ReadTokens("stop_token_ids", *ids, vocabulary);
  }
  bool ignore_eos = false;
  fields.ReadBool("ignore_eos", ignore_eos);
  if (!ignore_eos)
    request.stop_tokens.insert(request.stop_tokens.end(), text.stop_tokens.begin(), text.stop_tokens.end());
}

void ReadStreamOptions(Fields& fields, OpenAiReplyOptions& reply) {
  const Json* options = fields.Find("stream_options");
  if (!options) return;
  if (!options->is_object()) return fields.Reject("stream_options", *options, "an object");
  if (const Json* usage = Fields(*options).Find("include_usage")) {
    fields.ReadBool("stream_options.include_usage", *usage, reply.stream_usage);
  }
}

// The fields that both kinds of completion have. `request` has its prompts and its defaults.
void ReadCommon(Fields& fields, const TextModel& text, const ClusterStatus& cluster, GenerationRequest& request,
                OpenAiReplyOptions& reply) {
  const Json* model = fields.Find("model");
  if (model && !model->is_string()) fields.Reject("model", *model, "a string");
  fields.ReadInteger("n", request.samples, 1, kMaxChoices);
  const auto choices = static_cast<int>(request.prompts.size()) * request.samples;
  if (choices > kMaxChoices) {
    fields.Fail("n", fmt::format("{} choices are over the limit of {}; send several requests", choices, kMaxChoices));
  }
  const Json* best_of = fields.Find("best_of");
  if (best_of && *best_of != 1 && *best_of != request.samples) fields.Fail("best_of", "not supported, except as n");
  ReadSampling(fields, cluster.vocabulary, request.sampling);
  ReadStops(fields, text, cluster.vocabulary, request);
  fields.ReadBool("stream", request.stream);
  ReadStreamOptions(fields, reply);
  fields.ReadBool("return_token_ids", reply.token_ids);
  reply.model = cluster.model;
  reply.choices = choices;
  reply.logprobs = request.sampling.top_logprobs.has_value();
}

Status CheckRoom(std::string_view field, const GenerationRequest& request, int context) {
  for (const ChatPrompt& prompt : request.prompts) {
    if (prompt.tokens.empty()) return FieldError(field, "it has no tokens; give at least one");
    if (std::ssize(prompt.tokens) + std::min(request.max_new_tokens, 1) <= context) continue;
    // Clients that shorten a conversation by themselves look for these first words, or for the code.
    return FieldError(field,
                      fmt::format("this model's maximum context length is {} tokens, and a prompt of {} leaves no "
                                  "room; shorten it, or start the cluster with a longer context",
                                  context, prompt.tokens.size()),
                      "context_length_exceeded");
  }
  return OkStatus();
}

// One prompt or a list of them, each a text or a list of token ids.
StatusOr<std::vector<Echo>> ReadPrompts(Fields& fields, const Tokenizer& tokenizer, int vocabulary) {
  const Json* given = fields.Find("prompt");
  if (!given) return FieldError("prompt", "it is missing; give a text or a list of token ids");
  const bool several = given->is_array() && !given->empty() && !given->front().is_number();
  if (several && given->size() > kMaxChoices) fields.Reject("prompt", *given, fmt::format("at most {}", kMaxChoices));
  bool add_bos = true;
  fields.ReadBool("add_special_tokens", add_bos);

  std::vector<Echo> prompts;
  for (size_t i = 0; fields.status().ok() && i < (several ? given->size() : 1); ++i) {
    const Json& value = several ? (*given)[i] : *given;
    const std::string place = several ? fmt::format("prompt[{}]", i) : "prompt";
    if (value.is_array()) {
      prompts.push_back({.tokens = fields.ReadTokens(place, value, vocabulary)});
    } else if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      StatusOr<std::vector<TokenId>> tokens = tokenizer.Encode(text, {.add_bos = add_bos});
      if (!tokens.ok()) return FieldError(place, Message(tokens.status()));
      prompts.push_back({.tokens = *std::move(tokens), .text = text});
    } else {
      fields.Reject(place, value, "a text or a list of token ids");
    }
  }
  RETURN_IF_ERROR(fields.status());
  return prompts;
}

}  // namespace

StatusOr<Translation> TranslateCompletion(const Json& body, const TextModel& text, const ClusterStatus& cluster) {
  Fields fields(body);
  RefuseUnsupported(fields);
  ASSIGN_OR_RETURN(std::vector<Echo> prompts, ReadPrompts(fields, *text.tokenizer, cluster.vocabulary));

  GenerationRequest request = {.max_new_tokens = kDefaultCompletionTokens, .sampling = text.sampling};
  for (const Echo& prompt : prompts) request.prompts.push_back({.tokens = prompt.tokens});
  fields.ReadInteger("max_tokens", request.max_new_tokens, 0, kMaxInt);
  if (fields.Find("logprobs")) {
    fields.ReadInteger("logprobs", request.sampling.top_logprobs.emplace(), 0, kMaxTopLogprobs);
  }
  bool echo = false;
  fields.ReadBool("echo", echo);
  request.score_prompt = echo && request.sampling.top_logprobs;

  OpenAiReplyOptions reply;
  ReadCommon(fields, text, cluster, request, reply);
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(CheckRoom("prompt", request, cluster.plan.context));
  if (!echo) prompts.clear();
  return Translation{std::move(request), CompletionFormat(*text.tokenizer, std::move(reply), std::move(prompts))};
}

StatusOr<Translation> TranslateChatCompletion(const Json& body, const TextModel& text, const ClusterStatus& cluster) {
  Fields fields(body);
  RefuseUnsupported(fields);
  if (const Json* echo = fields.Find("echo"); echo && *echo != false) fields.Fail("echo", "not supported in a chat");
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(ChatPrompt prompt, text.chat->Render(body));

  GenerationRequest request = {.chat = true, .sampling = prompt.in_reasoning ? text.reasoning_sampling : text.sampling};
  request.prompts.push_back(std::move(prompt));
  fields.ReadInteger("max_tokens", request.max_new_tokens, 1, kMaxInt);
  fields.ReadInteger("max_completion_tokens", request.max_new_tokens, 1, kMaxInt);
  bool logprobs = false;
  int top_logprobs = 0;
  fields.ReadBool("logprobs", logprobs);
  fields.ReadInteger("top_logprobs", top_logprobs, 0, kMaxTopLogprobs);
  if (logprobs) request.sampling.top_logprobs = top_logprobs;
  if (!logprobs && top_logprobs > 0) fields.Fail("top_logprobs", "it needs logprobs to be true");

  OpenAiReplyOptions reply;
  ReadCommon(fields, text, cluster, request, reply);
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(CheckRoom("messages", request, cluster.plan.context));
  return Translation{std::move(request), ChatCompletionFormat(*text.tokenizer, std::move(reply))};
}

}  // namespace caravan
