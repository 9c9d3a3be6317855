#include "coordinator/http/openai_reply.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <random>
#include <span>

#include "coordinator/http/request_fields.h"
#include "coordinator/text/utf8.h"

namespace caravan {
namespace {

int HttpStatus(StatusCode code) {
  switch (code) {
    case StatusCode::kInvalidArgument:
      return 400;
    case StatusCode::kResourceExhausted:
      return 429;
    case StatusCode::kUnavailable:
    case StatusCode::kCancelled:
      return 503;
    default:
      return 500;
  }
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

std::string Event(const Json& data) { return fmt::format("data: {}\n\n", Serialize(data)); }

constexpr std::string_view kDoneEvent = "data: [DONE]\n\n";

// JSON has no infinity, and OpenAI writes this for an impossible token.
float Finite(float logprob) { return std::max(logprob, -9999.0F); }

// A token that is not whole characters is spelled like "bytes:\xf0\x9f", which keeps such tokens apart as keys.
std::string Spell(const std::string& bytes) {
  if (CheckUtf8(bytes).ok()) return bytes;
  std::string spelling = "bytes:";
  for (const unsigned char byte : bytes) spelling += fmt::format("\\x{:02x}", byte);
  return spelling;
}

int64_t Length(std::string_view bytes) { return static_cast<int64_t>(CountCharacters(bytes)); }

Json UsageJson(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.output_tokens},
          {"total_tokens", usage.prompt_tokens + usage.output_tokens},
          {"prompt_tokens_details", {{"cached_tokens", 0}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

// What the two kinds of completion share.
class OpenAiFormat : public ReplyFormat {
 public:
  struct Names {
    const char* id_prefix;
    const char* whole;
    const char* chunk;
  };

  OpenAiFormat(const Tokenizer& tokenizer, OpenAiReplyOptions options, Names names)
      : tokenizer_(tokenizer), options_(std::move(options)), names_(names) {
    std::random_device random;
    id_ = fmt::format("{}-{:08x}{:08x}{:08x}", names.id_prefix, random(), random(), random());
  }

  HttpResponse Whole(const std::vector<Output>& outputs, const Usage& usage) final {
    Json reply = Envelope(names_.whole);
    reply["usage"] = UsageJson(usage);
    for (const Output& output : outputs) reply["choices"].push_back(Choice(output, /*streamed=*/false));
    return {.body = Serialize(reply)};
  }

  HttpResponse Failure(const Status& status) final { return OpenAiError(status); }

  std::string Events(const Output& output) final {
    if (output.text.empty() && !output.finish && !options_.logprobs && !options_.token_ids) return "";
    return Chunk(Choice(output, /*streamed=*/true));
  }

  std::string LastEvents(const Usage& usage) final {
    Json chunk = Envelope(names_.chunk);
    chunk["usage"] = UsageJson(usage);
    return (options_.stream_usage ? Event(chunk) : "").append(kDoneEvent);
  }

  std::string FailureEvents(const Status& status) final {
    return fmt::format("data: {}\n\n{}", OpenAiError(status).body, kDoneEvent);
  }

 protected:
  // Adds the text of `output` to `choice`, and its logprobs if they are wanted.
  virtual void Fill(const Output& output, bool streamed, Json& choice) = 0;

  Json Choice(const Output& output, bool streamed) {
    Json choice = {{"index", output.choice}};
    Fill(output, streamed, choice);
    choice.emplace("logprobs", nullptr);
    choice["finish_reason"] = !output.finish ? Json() : Json(*output.finish == FinishReason::kStop ? "stop" : "length");
    if (options_.token_ids) {
      Json& ids = choice["token_ids"] = Json::array();
      for (const ScoredToken& token : output.tokens) ids.push_back(token.token);
    }
    return choice;
  }

  std::string Chunk(Json choice) const {
    Json chunk = Envelope(names_.chunk);
    if (options_.stream_usage) chunk["usage"] = nullptr;
    chunk["choices"].push_back(std::move(choice));
    return Event(chunk);
  }

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const OpenAiReplyOptions& options() const { return options_; }

 private:
  Json Envelope(const char* object) const {
    return {
        {"id", id_}, {"object", object}, {"created", created_}, {"model", options_.model}, {"choices", Json::array()}};
  }

  const Tokenizer& tokenizer_;
  OpenAiReplyOptions options_;
  Names names_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
};

class ChatCompletion final : public OpenAiFormat {
 public:
  ChatCompletion(const Tokenizer& tokenizer, OpenAiReplyOptions options)
      : OpenAiFormat(tokenizer, std::move(options), {"chatcmpl", "chat.completion", "chat.completion.chunk"}) {}

  std::string FirstEvents() override {
    std::string events;
    for (int index = 0; index < options().choices; ++index) {
      Json choice = Choice({.choice = index}, /*streamed=*/true);
      choice["delta"] = {{"role", "assistant"}, {"content", ""}};
      events += Chunk(std::move(choice));
    }
    return events;
  }

 private:
  void Fill(const Output& output, bool streamed, Json& choice) override {
    if (streamed) {
      Json& delta = choice["delta"] = Json::object();
      if (!output.text.reasoning.empty()) delta["reasoning_content"] = output.text.reasoning;
      if (!output.text.content.empty()) delta["content"] = output.text.content;
    } else {
      choice["message"] = {{"role", "assistant"},
                           {"content", output.text.content},
                           {"reasoning_content", OrNull(output.text.reasoning)},
                           {"refusal", nullptr}};
    }
    if (!options().logprobs || output.tokens.empty()) return;
    choice["logprobs"] = {{"content", Json::array()}, {"refusal", nullptr}};
    Json& content = choice["logprobs"]["content"];
    for (const ScoredToken& token : output.tokens) {
      Json entry = Logprob(token.token, token.logprob);
      Json& top = entry["top_logprobs"] = Json::array();
      for (const TokenLogprob& other : token.top) top.push_back(Logprob(other.token, other.logprob));
      content.push_back(std::move(entry));
    }
  }

  Json Logprob(TokenId token, float logprob) const {
    const std::string bytes = tokenizer().Bytes(token);
    return {{"token", Spell(bytes)},
            {"logprob", Finite(logprob)},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  }
};

class Completion final : public OpenAiFormat {
 public:
  Completion(const Tokenizer& tokenizer, OpenAiReplyOptions reply, std::vector<Echo> echoes)
      : OpenAiFormat(tokenizer, std::move(reply), {"cmpl", "text_completion", "text_completion"}),
        echoes_(std::move(echoes)),
        progress_(options().choices) {}

  std::string FirstEvents() override { return ""; }

 private:
  struct Progress {
    bool echoed = false;
    int64_t offset = 0;  // in characters of the choice's text
  };

  // Four lists with an item for each token.
  struct Logprobs {
    Json tokens = Json::array();
    Json chosen = Json::array();
    Json top = Json::array();
    Json offsets = Json::array();
  };

  void Fill(const Output& output, bool /*streamed*/, Json& choice) override {
    Progress& progress = progress_[output.choice];
    Logprobs logprobs;
    std::string text;
    if (!echoes_.empty() && !std::exchange(progress.echoed, true)) {
      const Echo& echo = echoes_[output.choice * echoes_.size() / progress_.size()];
      std::string spelled;
      for (const TokenId token : echo.tokens) spelled += tokenizer().Bytes(token);
      text = echo.text ? *echo.text : tokenizer().Decode(echo.tokens).value_or(RepairUtf8(spelled));
      // Encoding may have put a BOS or a space before the text.
      progress.offset = Length(text) - Length(spelled);
      if (options().logprobs) Score(echo.tokens.front(), output.prompt_scores, progress, logprobs);
    }
    choice["text"] = text + output.text.content;
    if (!options().logprobs) return;
    for (const ScoredToken& token : output.tokens) {
      List(token, progress.offset, logprobs);
      if (!tokenizer().IsSpecial(token.token)) progress.offset += Length(tokenizer().Bytes(token.token));
    }
    choice["logprobs"] = {{"tokens", std::move(logprobs.tokens)},
                          {"token_logprobs", std::move(logprobs.chosen)},
                          {"top_logprobs", std::move(logprobs.top)},
                          {"text_offset", std::move(logprobs.offsets)}};
  }

  void Score(TokenId first, std::span<const ScoredToken> rest, Progress& progress, Logprobs& logprobs) const {
    List({.token = first}, 0, logprobs);
    logprobs.chosen.back() = logprobs.top.back() = nullptr;  // nothing predicts it
    progress.offset += Length(tokenizer().Bytes(first));
    for (const ScoredToken& token : rest) {
      List(token, progress.offset, logprobs);
      progress.offset += Length(tokenizer().Bytes(token.token));
    }
  }

  void List(const ScoredToken& token, int64_t offset, Logprobs& logprobs) const {
    const std::string spelling = Spell(tokenizer().Bytes(token.token));
    Json top = Json::object();
    for (const TokenLogprob& other : token.top)
      top.emplace(Spell(tokenizer().Bytes(other.token)), Finite(other.logprob));
    top.emplace(spelling, Finite(token.logprob));
    logprobs.tokens.push_back(spelling);
    logprobs.chosen.push_back(Finite(token.logprob));
    logprobs.top.push_back(std::move(top));
    logprobs.offsets.push_back(std::max<int64_t>(offset, 0));
  }

  std::vector<Echo> echoes_;
  std::vector<Progress> progress_;  // for each choice
};

}  // namespace

std::unique_ptr<ReplyFormat> CompletionFormat(const Tokenizer& tokenizer, OpenAiReplyOptions options,
                                              std::vector<Echo> echoes) {
  return std::make_unique<Completion>(tokenizer, std::move(options), std::move(echoes));
}

std::unique_ptr<ReplyFormat> ChatCompletionFormat(const Tokenizer& tokenizer, OpenAiReplyOptions options) {
  return std::make_unique<ChatCompletion>(tokenizer, std::move(options));
}

HttpResponse OpenAiError(const Status& failure, std::optional<int> http_status) {
  const int status = http_status.value_or(HttpStatus(failure.code()));
  const char* type = status >= 500 ? "server_error" : status == 429 ? "rate_limit_error" : "invalid_request_error";
  const Json error = {{"message", Message(failure)},
                      {"type", type},
                      {"param", OrNull(FailedField(failure))},
                      {"code", OrNull(status == 401 ? "invalid_api_key" : FailureCode(failure))}};
  HttpResponse response = {.status = status, .body = Serialize({{"error", error}})};
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429 || status == 503) response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace caravan
