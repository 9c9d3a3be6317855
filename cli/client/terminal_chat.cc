#include "cli/client/terminal_chat.h"

#include <absl/strings/ascii.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <optional>

#include "base/progress.h"
#include "base/system/interrupt.h"
#include "cli/client/api_client.h"
#include "cli/client/line_reader.h"
#include "cli/client/plain_text.h"

namespace caravan::cli {
namespace {

using Json = ApiClient::Json;
using Clock = std::chrono::steady_clock;

// Shows a text as it arrives, and keeps it.
class Printer {
 public:
  Printer(std::FILE* file, bool dim) : file_(file), terminal_(isatty(fileno(file)) != 0), dim_(dim && terminal_) {}

  void Print(std::string piece) {
    if (piece.empty()) return;
    text_ += piece;
    line_open_ = !piece.ends_with('\n');
    // Strip control characters, so that a model's output cannot inject terminal escape sequences.
    if (terminal_) std::erase_if(piece, [](char c) { return absl::ascii_iscntrl(c) && c != '\n' && c != '\t'; });
    if (dim_) piece = fmt::format("\x1b[2m{}\x1b[0m", piece);
    std::fwrite(piece.data(), 1, piece.size(), file_);
    std::fflush(file_);
  }

  void EndLine() {
    if (std::exchange(line_open_, false)) std::fputc('\n', file_);
    std::fflush(file_);
  }

  const std::string& text() const { return text_; }

 private:
  std::FILE* file_;
  bool terminal_;
  bool dim_;
  bool line_open_ = false;
  std::string text_;
};

void Note(std::string_view line) { Printer(stderr, /*dim=*/true).Print(fmt::format("{}\n", line)); }

// One answer as it streams in.
class Answer {
 public:
  void AddChunk(const Json& chunk) {
    if (const Json usage = chunk.value("usage", Json()); usage.is_object()) {
      usage.at("prompt_tokens").get_to(prompt_tokens_);
      cached_tokens_ = usage.value(Json::json_pointer("/prompt_tokens_details/cached_tokens"), 0);
    }
    if (const auto progress = chunk.find("prompt_progress"); progress != chunk.end()) {
      if (!prefill_bar_) prefill_bar_.emplace("Reading the prompt", ProgressBar::Unit::kTokens);
      prefill_bar_->Update(progress->at("processed"), progress->at("total"));
    } else {
      prefill_bar_.reset();
    }
    for (const Json& choice : chunk.at("choices")) {
      const Json& delta = choice.at("delta");
      reasoning_.Print(delta.value("reasoning_content", ""));
      if (delta.contains("content") && delta["content"] != "") reasoning_.EndLine();
      content_.Print(delta.value("content", ""));
      truncated_ = truncated_ || choice.at("finish_reason") == "length";
      if (const size_t count = choice.at("token_ids").size(); count > 0) {
        last_token_ = Clock::now();
        if (tokens_ == 0) first_token_ = last_token_;
        tokens_ += count;
      }
    }
  }

  void EndLines() {
    prefill_bar_.reset();
    reasoning_.EndLine();
    content_.EndLine();
  }

  std::string Timings() const {
    const std::chrono::duration<double> waiting = first_token_ - asked_;
    const std::chrono::duration<double> decoding = last_token_ - first_token_;
    const std::string cached = cached_tokens_ > 0 ? fmt::format(" ({} cached)", cached_tokens_) : "";
    std::string line = fmt::format("[prompt: {} tokens{} in {:.2f} s; answer: {} token{}", prompt_tokens_, cached,
                                   waiting.count(), tokens_, tokens_ == 1 ? "" : "s");
    if (decoding.count() > 0)
      line += fmt::format(" at {:.1f} a second", static_cast<double>(tokens_ - 1) / decoding.count());
    return line + (truncated_ ? ", ended by the token limit]" : "]");
  }

  // Returns the assistant message for the history, or null if the answer is empty.
  Json Message() const {
    if (content_.text().empty() && reasoning_.text().empty()) return nullptr;
    Json message = {{"role", "assistant"}, {"content", content_.text()}};
    if (!reasoning_.text().empty()) message["reasoning_content"] = reasoning_.text();
    return message;
  }

 private:
  std::optional<ProgressBar> prefill_bar_;
  Printer reasoning_{stderr, /*dim=*/true};
  Printer content_{stdout, /*dim=*/false};
  Clock::time_point asked_ = Clock::now();
  Clock::time_point first_token_ = asked_;
  Clock::time_point last_token_ = asked_;
  int prompt_tokens_ = 0;
  int cached_tokens_ = 0;
  size_t tokens_ = 0;
  bool truncated_ = false;
};

class ChatSession {
 public:
  static StatusOr<ChatSession> Start(const Endpoint& endpoint, const GenerationFlags& options) {
    ASSIGN_OR_RETURN(ApiClient client, ApiClient::Create(endpoint));
    // Report a wrong address or key now, before the user has typed a message.
    RETURN_IF_ERROR(client.Get("/v1/models").status());
    return ChatSession(std::move(client), options);
  }

  void Clear() {
    messages_.clear();
    if (options_.system) messages_.push_back({{"role", "system"}, {"content", *options_.system}});
  }

  // Sends a user message and prints the answer. The turn stays in the history if any of the answer was shown.
  Status SendMessage(const std::string& text, const Interrupt& interrupt) {
    messages_.push_back({{"role", "user"}, {"content", text}});
    Answer answer;
    Status status = client_.Stream("/v1/chat/completions", Request(), interrupt,
                                   [&](const Json& chunk) { answer.AddChunk(chunk); });
    answer.EndLines();
    if (status.ok()) Note(answer.Timings());
    if (Json message = answer.Message(); message.is_null()) {
      messages_.pop_back();
    } else {
      messages_.push_back(std::move(message));
    }
    if (std::ferror(stdout)) return Error(StatusCode::kDataLoss, "cannot write the answer to standard output");
    return status;
  }

 private:
  ChatSession(ApiClient client, GenerationFlags options) : client_(std::move(client)), options_(std::move(options)) {
    Clear();
  }

  Json Request() const {
    Json request = {{"messages", messages_},
                    {"stream", true},
                    {"stream_options", {{"include_usage", true}}},
                    {"return_token_ids", true},
                    {"return_progress", true}};
    const auto set = [&request](const char* name, const auto& value) {
      if (value) request[name] = *value;
    };
    set("max_tokens", options_.max_new_tokens);
    set("temperature", options_.temperature);
    set("top_p", options_.top_p);
    set("top_k", options_.top_k);
    set("min_p", options_.min_p);
    set("seed", options_.seed);
    set("reasoning_effort", options_.reasoning_effort);
    return request;
  }

  ApiClient client_;
  GenerationFlags options_;
  std::vector<Json> messages_;
};

// A line that ends in a backslash goes on in the next.
StatusOr<std::string> ReadMessage(LineReader& reader) {
  ASSIGN_OR_RETURN(std::string message, reader.Read("> "));
  while (message.ends_with('\\')) {
    const StatusOr<std::string> more = reader.Read(". ");
    if (absl::IsOutOfRange(more.status())) break;
    RETURN_IF_ERROR(more.status());
    message.back() = '\n';
    message += *more;
  }
  StatusOr<std::string> text = PlainText(std::move(message));
  RETURN_IF_ERROR(At("the message", text.status()));
  return text;
}

}  // namespace

StatusOr<std::string> ReadPrompt(const std::string& argument) {
  return argument == "-" ? RequiredText("standard input", ReadStandardInput()) : RequiredText("the prompt", argument);
}

Status AnswerPrompt(const Endpoint& endpoint, const GenerationFlags& options, const std::string& prompt) {
  ASSIGN_OR_RETURN(ChatSession session, ChatSession::Start(endpoint, options));
  return session.SendMessage(prompt, Interrupt());
}

Status Chat(const Endpoint& endpoint, const GenerationFlags& options) {
  ASSIGN_OR_RETURN(ChatSession session, ChatSession::Start(endpoint, options));
  const std::unique_ptr<LineReader> reader = LineReader::Open();
  if (reader->interactive())
    Note("/clear starts afresh, /exit leaves, and Ctrl-C stops an answer. End a line with \\ to go on.");
  while (true) {
    const StatusOr<std::string> message = ReadMessage(*reader);
    if (absl::IsAborted(message.status())) continue;
    if (absl::IsOutOfRange(message.status())) return OkStatus();
    RETURN_IF_ERROR(message.status());
    const absl::string_view word = absl::StripTrailingAsciiWhitespace(*message);
    if (word == "/exit") return OkStatus();
    if (word == "/clear") session.Clear();
    if (word == "/clear" || word.empty()) continue;

    const Interrupt interrupt;
    Status status = session.SendMessage(*message, interrupt);
    if (interrupt.signal() == SIGTERM) return Error(StatusCode::kCancelled, "terminated");
    if (status.ok()) continue;
    if (!reader->interactive() || absl::IsUnavailable(status)) return status;
    // An interactive user can try again, and should not lose the conversation.
    Note(interrupt.raised() ? "[stopped]" : fmt::format("[{}]", Message(status)));
  }
}

}  // namespace caravan::cli
