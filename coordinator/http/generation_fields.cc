#include "coordinator/http/generation_fields.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <random>

#include "base/parse.h"
#include "coordinator/http/api_limits.h"

namespace caravan::http {
namespace {

// The fields of vLLM and llama.cpp that would change the output and that Caravan lacks. Any other unknown field is
// assumed to change nothing, and is ignored.
const text::Json& UnsupportedExtensions() {
  static const text::Json table = text::Json::parse(R"({
    "min_tokens": [0], "use_beam_search": [false], "prompt_logprobs": [], "truncate_prompt_tokens": [],
    "include_stop_str_in_output": [false], "skip_special_tokens": [true], "bad_words": [[]], "allowed_token_ids": [],
    "structured_outputs": [], "guided_json": [], "guided_regex": [], "guided_choice": [], "guided_grammar": [],
    "chat_template": [], "continue_final_message": [false], "prompt_embeds": [],

    "grammar": [""], "json_schema": [], "n_predict": [-1], "repeat_penalty": [1], "typical_p": [1], "mirostat": [0],
    "dry_multiplier": [0], "xtc_probability": [0], "dynatemp_range": [0]
  })");
  return table;
}

// As in llama.cpp and vLLM, -1 asks for a random seed.
uint64_t ReadSeed(Fields& fields) {
  const text::Json* seed = fields.Find("seed");
  if (seed && !seed->is_number_integer()) {
    fields.Reject("seed", *seed, "a whole number of 64 bits");
  } else if (seed && (seed->is_number_unsigned() || *seed != -1)) {
    return seed->get<uint64_t>();
  }
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

void ReadLogitBias(Fields& fields, int vocabulary, std::vector<LogitBias>& biases) {
  const text::Json* given = fields.Find("logit_bias");
  if (!given || *given == text::Json::array()) return;
  if (!given->is_object()) return fields.Reject("logit_bias", *given, "an object from token ids to numbers");
  for (const auto& [key, value] : given->get_ref<const text::Json::object_t&>()) {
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
  fields.ReadInteger("top_k", sampling.top_k, -1);
  sampling.top_k = std::max(sampling.top_k, 0);
  fields.ReadNumber("presence_penalty", sampling.presence_penalty, -2, 2);
  fields.ReadNumber("frequency_penalty", sampling.frequency_penalty, -2, 2);
  fields.ReadNumber("repetition_penalty", sampling.repetition_penalty, 0.01, 100);
  ReadLogitBias(fields, vocabulary, sampling.logit_bias);
  sampling.seed = ReadSeed(fields);
}

void ReadStopTokens(Fields& fields, const text::TextModel& text, int vocabulary, std::vector<TokenId>& tokens) {
  if (const text::Json* ids = fields.Find("stop_token_ids")) {
    if (ids->size() > kMaxStops) return fields.Reject("stop_token_ids", *ids, fmt::format("at most {} ids", kMaxStops));
    tokens = fields.ReadTokens("stop_token_ids", *ids, vocabulary);
  }
  bool ignore_eos = false;
  fields.ReadBool("ignore_eos", ignore_eos);
  if (!ignore_eos) tokens.insert(tokens.end(), text.stop_tokens.begin(), text.stop_tokens.end());
}

}  // namespace

GenerationRequest RequestFor(text::ChatPrompt prompt, const text::TextModel& text) {
  GenerationRequest request = {.chat = true, .sampling = prompt.in_reasoning ? text.reasoning_sampling : text.sampling};
  request.prompts.push_back(std::move(prompt));
  return request;
}

void ReadGenerationSettings(Fields& fields, const text::TextModel& text, const coordinator::ClusterStatus& cluster,
                            GenerationRequest& request) {
  fields.RefuseUnsupported(UnsupportedExtensions());
  fields.String("model");  // any name means the one model
  ReadSampling(fields, cluster.vocabulary, request.sampling);
  ReadStopTokens(fields, text, cluster.vocabulary, request.stop_tokens);
  fields.ReadBool("cache_prompt", request.use_cache);
  fields.ReadBool("speculation", request.speculate);
  fields.ReadBool("stream", request.stream);
}

void ReadStopStrings(Fields& fields, std::string_view name, GenerationRequest& request) {
  const text::Json* stop = fields.Find(name);
  if (!stop) return;
  const text::Json list = stop->is_array() ? *stop : text::Json::array({*stop});
  if (list.size() > kMaxStops) return fields.Reject(name, list, fmt::format("at most {} strings", kMaxStops));
  for (const text::Json& item : list) {
    if (!item.is_string() || item.get_ref<const std::string&>().size() > kMaxStopBytes) {
      return fields.Reject(name, item, fmt::format("strings of at most {} bytes", kMaxStopBytes));
    }
    request.stop_strings.push_back(item.get<std::string>());
  }
}

bool FitsContext(const text::ChatPrompt& prompt, const GenerationRequest& request, int context) {
  const bool draws_a_token = request.max_new_tokens > 0 || request.prefill_only;
  return std::ssize(prompt.tokens) + (draws_a_token ? 1 : 0) <= context;
}

Status CheckFitsContext(std::string_view field, const GenerationRequest& request, int context) {
  for (const text::ChatPrompt& prompt : request.prompts) {
    if (prompt.tokens.empty()) return text::FieldError(field, "it has no tokens; give at least one");
    if (FitsContext(prompt, request, context)) continue;
    // Clients that shorten a conversation by themselves look for these first words, or for the code.
    return text::FieldError(
        field,
        fmt::format("this model's maximum context length is {} tokens, and a prompt of {} leaves no "
                    "room; shorten it, or start the cluster with a longer context",
                    context, prompt.tokens.size()),
        "context_length_exceeded");
  }
  return OkStatus();
}

}  // namespace caravan::http
