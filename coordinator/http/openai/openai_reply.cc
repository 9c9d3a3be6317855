#include "coordinator/http/openai/openai_reply.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <span>

#include "coordinator/http/openai/openai_api.h"
#include "coordinator/http/reply_json.h"
#include "coordinator/text/utf8.h"

namespace caravan::http {
namespace {

std::string Event(const text::Json& data) { return fmt::format("data: {}\n\n", text::Serialize(data)); }

constexpr std::string_view kDoneEvent = "data: [DONE]\n\n";

// A JSON tree takes ten times the memory of its text, so these two functions build a long reply from serialized pieces.
std::string SerializeEach(const auto& items, const auto& serialize) {
  std::string list = "[";
  for (const auto& item : items) list.append(list.size() > 1 ? "," : "").append(serialize(item));
  list += ']';
  return list;
}

// Serializes `object` with `key` set to the already serialized `value`. `object` must have some other member.
std::string SerializeWith(text::Json object, const char* key, std::string value) {
  object.erase(key);
  std::string head = text::Serialize(object);
  head.pop_back();
  value.insert(0, fmt::format(R"({},"{}":)", head, key)).push_back('}');
  return value;
}

int64_t Length(std::string_view bytes) { return static_cast<int64_t>(text::CountCharacters(bytes)); }

const char* FinishReasonName(EndReason end_reason) {
  if (IsCutShort(end_reason)) return "length";
  return end_reason == EndReason::kToolCalls ? "tool_calls" : "stop";
}

// Only a call's first piece has its id and name.
text::Json CallsJson(const std::vector<text::ToolCallDelta>& calls, bool streamed) {
  text::Json list = text::Json::array();
  for (const text::ToolCallDelta& call : calls) {
    text::Json& item = list.emplace_back();
    if (streamed) item["index"] = call.index;
    if (!call.id.empty()) item.update({{"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}}}});
    item["function"]["arguments"] = call.arguments;
  }
  return list;
}

text::Json UsageJson(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.output_tokens},
          {"total_tokens", usage.prompt_tokens + usage.output_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

// What the replies of completions and chat completions share.
class OpenAiFormat : public WireFormat {
 public:
  struct Names {
    const char* id_prefix;
    const char* whole;
    const char* chunk;
  };

  OpenAiFormat(const text::Tokenizer& tokenizer, OpenAiReplyOptions options, Names names)
      : tokenizer_(tokenizer), options_(std::move(options)), names_(names), id_(NewId(names.id_prefix)) {}

  HttpResponse FullResponse(const std::vector<ChoiceOutput>& outputs, const Usage& usage) final {
    text::Json reply = Envelope(names_.whole);
    reply["usage"] = UsageJson(usage);
    const auto choice = [this](const ChoiceOutput& output) { return SerializeChoice(output); };
    return {.body = SerializeWith(std::move(reply), "choices", SerializeEach(outputs, choice))};
  }

  HttpResponse ErrorResponse(const Status& status) final { return OpenAiApi().ErrorResponse(status); }

  std::string KeepAliveEvents() final { return ": keep-alive\n\n"; }

  std::string ProgressEvents(const PromptProgress& progress) final {
    if (!options_.progress) return "";
    text::Json chunk = Chunk(Choice({.choice = progress.choice}, /*streamed=*/true));
    chunk["prompt_progress"] = {{"total", progress.total}, {"cache", progress.cached}, {"processed", progress.done}};
    return Event(chunk);
  }

  std::string Events(const ChoiceOutput& output) final {
    if (output.text.empty() && !output.end_reason && !options_.logprobs && !options_.token_ids) return "";
    return Event(Chunk(Choice(output, /*streamed=*/true)));
  }

  std::string LastEvents(const Usage& usage) final {
    text::Json chunk = Envelope(names_.chunk);
    chunk["usage"] = UsageJson(usage);
    return (options_.stream_usage ? Event(chunk) : "").append(kDoneEvent);
  }

  std::string ErrorEvents(const Status& status) final {
    return fmt::format("data: {}\n\n{}", OpenAiApi().ErrorResponse(status).body, kDoneEvent);
  }

 protected:
  // Adds the text of `output` to `choice`, and its logprobs if they are wanted.
  virtual void Fill(const ChoiceOutput& output, bool streamed, text::Json& choice) = 0;

  virtual std::string SerializeChoice(const ChoiceOutput& output) {
    return text::Serialize(Choice(output, /*streamed=*/false));
  }

  text::Json Choice(const ChoiceOutput& output, bool streamed) {
    text::Json choice = {{"index", output.choice}};
    Fill(output, streamed, choice);
    choice.emplace("logprobs", nullptr);
    choice["finish_reason"] = output.end_reason ? text::Json(FinishReasonName(*output.end_reason)) : text::Json();
    if (options_.token_ids) {
      text::Json& ids = choice["token_ids"] = text::Json::array();
      for (const ScoredToken& token : output.tokens) ids.push_back(token.token);
    }
    return choice;
  }

  text::Json Chunk(text::Json choice) const {
    text::Json chunk = Envelope(names_.chunk);
    if (options_.stream_usage) chunk["usage"] = nullptr;
    chunk["choices"].push_back(std::move(choice));
    return chunk;
  }

  const text::Tokenizer& tokenizer() const { return tokenizer_; }
  const OpenAiReplyOptions& options() const { return options_; }

 private:
  text::Json Envelope(const char* object) const {
    return {{"id", id_},
            {"object", object},
            {"created", created_},
            {"model", options_.model},
            {"choices", text::Json::array()}};
  }

  const text::Tokenizer& tokenizer_;
  OpenAiReplyOptions options_;
  Names names_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
};

class ChatCompletion final : public OpenAiFormat {
 public:
  ChatCompletion(const text::Tokenizer& tokenizer, OpenAiReplyOptions options)
      : OpenAiFormat(tokenizer, std::move(options), {"chatcmpl-", "chat.completion", "chat.completion.chunk"}) {}

  std::string FirstEvents(const Usage& /*usage*/) override {
    std::string events;
    for (int index = 0; index < options().choices; ++index) {
      text::Json choice = Choice({.choice = index}, /*streamed=*/true);
      choice["delta"] = {{"role", "assistant"}, {"content", ""}};
      events += Event(Chunk(std::move(choice)));
    }
    return events;
  }

 private:
  void Fill(const ChoiceOutput& output, bool streamed, text::Json& choice) override {
    const text::TextDelta& text = output.text;
    text::Json& message = choice[streamed ? "delta" : "message"] = text::Json::object();
    if (streamed) {
      if (!text.reasoning.empty()) message["reasoning_content"] = text.reasoning;
      if (!text.content.empty()) message["content"] = text.content;
    } else {
      message = {{"role", "assistant"},
                 {"content", text.calls.empty() ? text::Json(text.content) : OrNull(text.content)},
                 {"reasoning_content", OrNull(text.reasoning)},
                 {"refusal", nullptr}};
    }
    if (!text.calls.empty()) message["tool_calls"] = CallsJson(text.calls, streamed);
    if (streamed && HasLogprobs(output)) {
      choice["logprobs"] = {{"content", LogprobsJson(tokenizer(), output.tokens)}, {"refusal", nullptr}};
    }
  }

  std::string SerializeChoice(const ChoiceOutput& output) override {
    if (!HasLogprobs(output)) return OpenAiFormat::SerializeChoice(output);
    std::string entries = SerializeEach(output.tokens, [this](const ScoredToken& token) {
      return text::Serialize(LogprobsJson(tokenizer(), {&token, 1}).front());
    });
    return SerializeWith(Choice(output, /*streamed=*/false), "logprobs",
                         SerializeWith({{"refusal", nullptr}}, "content", std::move(entries)));
  }

  bool HasLogprobs(const ChoiceOutput& output) const { return options().logprobs && !output.tokens.empty(); }
};

class Completion final : public OpenAiFormat {
 public:
  Completion(const text::Tokenizer& tokenizer, OpenAiReplyOptions reply, std::vector<Echo> echoes)
      : OpenAiFormat(tokenizer, std::move(reply), {"cmpl-", "text_completion", "text_completion"}),
        echoes_(std::move(echoes)),
        progress_(options().choices) {}

  std::string FirstEvents(const Usage& /*usage*/) override { return ""; }

 private:
  struct Progress {
    bool echoed = false;
    int64_t offset = 0;  // in characters of the choice's text
  };

  // The four parallel lists of a completion's `logprobs`, each with an item for every token.
  struct Logprobs {
    text::Json tokens = text::Json::array();
    text::Json chosen = text::Json::array();
    text::Json top = text::Json::array();
    text::Json offsets = text::Json::array();
  };

  void Fill(const ChoiceOutput& output, bool /*streamed*/, text::Json& choice) override {
    Progress& progress = progress_[output.choice];
    Logprobs logprobs;
    std::string text;
    const bool past_prompt = output.end_reason || !output.tokens.empty();
    if (!echoes_.empty() && past_prompt && !std::exchange(progress.echoed, true)) {
      const Echo& echo = echoes_[output.choice * echoes_.size() / progress_.size()];
      std::string spelled;
      for (const TokenId token : echo.tokens) spelled += tokenizer().Bytes(token);
      text = echo.text ? *echo.text : tokenizer().Decode(echo.tokens).value_or(text::RepairUtf8(spelled));
      // Encoding may have put a BOS or a space before the text.
      progress.offset = Length(text) - Length(spelled);
      if (options().logprobs) AddPromptLogprobs(echo.tokens.front(), output.prompt_scores, progress, logprobs);
    }
    choice["text"] = text + output.text.content;
    if (!options().logprobs) return;
    for (const ScoredToken& token : output.tokens) {
      AddLogprob(token, progress.offset, logprobs);
      if (!tokenizer().IsSpecial(token.token)) progress.offset += Length(tokenizer().Bytes(token.token));
    }
    choice["logprobs"] = {{"tokens", std::move(logprobs.tokens)},
                          {"token_logprobs", std::move(logprobs.chosen)},
                          {"top_logprobs", std::move(logprobs.top)},
                          {"text_offset", std::move(logprobs.offsets)}};
  }

  void AddPromptLogprobs(TokenId first, std::span<const ScoredToken> rest, Progress& progress,
                         Logprobs& logprobs) const {
    AddLogprob({.token = first}, 0, logprobs);
    logprobs.chosen.back() = logprobs.top.back() = nullptr;  // the first token has no logprob
    progress.offset += Length(tokenizer().Bytes(first));
    for (const ScoredToken& token : rest) {
      AddLogprob(token, progress.offset, logprobs);
      progress.offset += Length(tokenizer().Bytes(token.token));
    }
  }

  void AddLogprob(const ScoredToken& token, int64_t offset, Logprobs& logprobs) const {
    const std::string spelling = SpellToken(tokenizer().Bytes(token.token));
    text::Json top = text::Json::object();
    for (const TokenLogprob& other : token.top)
      top.emplace(SpellToken(tokenizer().Bytes(other.token)), FiniteLogprob(other.logprob));
    top.emplace(spelling, FiniteLogprob(token.logprob));
    logprobs.tokens.push_back(spelling);
    logprobs.chosen.push_back(FiniteLogprob(token.logprob));
    logprobs.top.push_back(std::move(top));
    logprobs.offsets.push_back(std::max<int64_t>(offset, 0));
  }

  std::vector<Echo> echoes_;
  std::vector<Progress> progress_;  // for each choice
};

}  // namespace

std::unique_ptr<WireFormat> CompletionFormat(const text::Tokenizer& tokenizer, OpenAiReplyOptions options,
                                             std::vector<Echo> echoes) {
  return std::make_unique<Completion>(tokenizer, std::move(options), std::move(echoes));
}

std::unique_ptr<WireFormat> ChatCompletionFormat(const text::Tokenizer& tokenizer, OpenAiReplyOptions options) {
  return std::make_unique<ChatCompletion>(tokenizer, std::move(options));
}

}  // namespace caravan::http
