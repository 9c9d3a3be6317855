#include "coordinator/http/generation.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>

#include "base/mutex.h"
#include "coordinator/text/output_decoder.h"

namespace caravan::http {
namespace {

// Serializing more tokens than this at once, with their logprobs, would delay other streams, so it uses PostLong.
constexpr int64_t kMaxInlineTokens = 256;

bool HasManyPromptLogprobs(const GenerationRequest& request) {
  int64_t tokens = 0;
  for (const text::ChatPrompt& prompt : request.prompts) tokens += std::ssize(prompt.tokens) * request.samples;
  return request.score_prompt && tokens > kMaxInlineTokens;
}

// One request in progress. The listeners that it gives the engine own it. All its work happens in tasks that it posts
// to its exchange, which run one at a time.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(coordinator::Engine& engine, ParsedRequest parsed, std::unique_ptr<monitor::RequestRecord> record,
             std::shared_ptr<HttpExchange> exchange)
      : engine_(engine),
        request_(std::move(parsed.request)),
        many_prompt_logprobs_(HasManyPromptLogprobs(request_)),
        format_(std::move(parsed.format)),
        record_(std::move(record)),
        exchange_(std::move(exchange)),
        task_queue_(exchange_.get()) {}

  void Run(const text::TextModel& text, std::chrono::milliseconds keep_alive) {
    const std::shared_ptr<HttpExchange> exchange = exchange_;  // the first task may reset `exchange_`
    Post([this, &text, keep_alive] { Start(text, keep_alive); });
    // This is registered here because a task may run while the server is stopping.
    exchange->OnDisconnect(PostingCallback(&Generation::End));
  }

 private:
  struct Choice {
    std::optional<coordinator::RequestId> running;
    text::OutputDecoder decoder;
    PromptProgress progress;
    int tokens = 0;
  };

  // Any thread may call this, even after the server has stopped. Tasks are dropped once the request has ended.
  void Post(std::function<void()> task) {
    const MutexLock lock(mutex_);
    if (!task_queue_) return;
    auto while_running = [self = shared_from_this(), task = std::move(task)] {
      if (self->exchange_) task();
    };
    many_prompt_logprobs_ ? task_queue_->PostLong(std::move(while_running))
                          : task_queue_->Post(std::move(while_running));
  }

  std::function<void()> PostingCallback(void (Generation::*method)()) {
    return [weak = weak_from_this(), method] {
      if (const auto self = weak.lock()) self->Post(std::bind_front(method, self.get()));
    };
  }

  void Start(const text::TextModel& text, std::chrono::milliseconds keep_alive) {
    for (const text::ChatPrompt& prompt : request_.prompts) {
      usage_.prompt_tokens += std::ssize(prompt.tokens);
      for (int sample = 0; sample < request_.samples; ++sample) {
        if (const Status status = Submit(text, prompt, sample); !status.ok()) return Fail(status);
      }
    }
    if (request_.stream) {
      streaming_ = true;
      exchange_->StartEvents(keep_alive, PostingCallback(&Generation::KeepAlive));
      exchange_->SendEvents(format_->FirstEvents(usage_));
    }
  }

  Status Submit(const text::TextModel& text, const text::ChatPrompt& prompt, int sample) {
    coordinator::Request request = {.prompt = prompt.tokens,
                                    .max_new_tokens = request_.prefill_only ? 1 : request_.max_new_tokens,
                                    .sampling = request_.sampling,
                                    .stop_tokens = request_.stop_tokens,
                                    .score_prompt = request_.score_prompt,
                                    .constraint = prompt.constraint,
                                    .turn_ends = prompt.turn_ends,
                                    .use_cache = request_.use_cache,
                                    .speculate = request_.speculate};
    request.sampling.seed += static_cast<uint64_t>(sample);
    const size_t index = choices_.size();
    auto listener = [self = shared_from_this(), index](coordinator::Update update) {
      self->PostUpdate(index, std::move(update));
    };
    ASSIGN_OR_RETURN(const coordinator::RequestId id, engine_.Submit(std::move(request), std::move(listener)));
    record_->AddSequence(std::ssize(prompt.tokens));
    choices_.push_back(
        {.running = id,
         .decoder = request_.chat ? text::OutputDecoder(text, prompt, request_.stop_strings)
                                  : text::OutputDecoder(text, request_.stop_strings),
         .progress = {.choice = static_cast<int>(index), .total = static_cast<int>(prompt.tokens.size())}});
    unsent_.push_back({.choice = static_cast<int>(index)});
    return OkStatus();
  }

  // This runs on the engine's thread.
  void PostUpdate(size_t index, coordinator::Update update) {
    Post([this, index, update = std::move(update)]() mutable {
      if (choices_[index].running) HandleUpdate(index, update);
    });
  }

  void HandleUpdate(size_t index, coordinator::Update& update) {
    if (!update.status.ok()) return Fail(update.status);
    record_->Observe(index, update);
    Choice& choice = choices_[index];
    ChoiceOutput& output = unsent_[index];
    UpdateProgress(update, choice.progress);
    if (request_.prefill_only) {
      update.tokens.clear();
      if (update.finish) update.finish = coordinator::FinishReason::kLength;
    }
    std::ranges::move(update.prompt_scores, std::back_inserter(output.prompt_scores));
    for (ScoredToken& token : update.tokens) {
      if (!choice.decoder.stopped()) Decode(std::move(token), choice, output);
    }
    if (update.finish || choice.decoder.stopped()) FinishChoice(update.finish, choice, output);
    if (streaming_ && (output.end_reason || !output.tokens.empty())) {
      exchange_->SendEvents(format_->Events(output));
      output = {.choice = output.choice};
    }
    if (finished_ == choices_.size()) Succeed();
  }

  void UpdateProgress(const coordinator::Update& update, PromptProgress& progress) {
    if (update.cached_tokens) {
      progress.cached = *update.cached_tokens;
      if (progress.choice % request_.samples == 0) usage_.cached_tokens += progress.cached;
    }
    if (update.prompt_done && streaming_) {
      progress.done = *update.prompt_done;
      exchange_->SendEvents(format_->ProgressEvents(progress));
    }
  }

  void Decode(ScoredToken token, Choice& choice, ChoiceOutput& output) {
    const bool stops = std::ranges::count(request_.stop_tokens, token.token) > 0;
    const text::TextDelta text = stops ? text::TextDelta() : choice.decoder.Add(token.token);
    output.text.Append(text);
    output.content_bytes.push_back(text.content.size());
    output.tokens.push_back(std::move(token));
    ++choice.tokens;
    ++usage_.output_tokens;
  }

  // `finish` is empty if a stop string ended the choice, in which case the engine is still generating it.
  void FinishChoice(std::optional<coordinator::FinishReason> finish, Choice& choice, ChoiceOutput& output) {
    if (choice.running && !finish) engine_.Cancel(*choice.running);
    choice.running.reset();
    output.text.Append(choice.decoder.Finish());
    if (choice.decoder.stopped()) {
      output.end_reason = EndReason::kStopString;
      output.stop_string = choice.decoder.stop_string();
    } else if (finish == coordinator::FinishReason::kStop) {
      output.end_reason = choice.decoder.calls() > 0 ? EndReason::kToolCalls : EndReason::kStopToken;
    } else {
      output.end_reason = choice.tokens < request_.max_new_tokens ? EndReason::kContextLimit : EndReason::kTokenLimit;
      cut_short_ = true;
    }
    usage_.reasoning_tokens += choice.decoder.reasoning_tokens();
    ++finished_;
  }

  void KeepAlive() { exchange_->SendEvents(format_->KeepAliveEvents()); }

  void Succeed() {
    record_->Finish(cut_short_ ? coordinator::FinishReason::kLength : coordinator::FinishReason::kStop);
    streaming_ ? EndStream(format_->LastEvents(usage_)) : SendFullResponse();
    End();
  }

  void SendFullResponse() {
    auto respond = [exchange = exchange_, format = std::shared_ptr(std::move(format_)), outputs = std::move(unsent_),
                    usage = usage_] { exchange->Respond(format->FullResponse(outputs, usage)); };
    usage_.output_tokens > kMaxInlineTokens ? exchange_->PostLong(std::move(respond)) : respond();
  }

  void Fail(const Status& status) {
    record_->Fail(status);
    streaming_ ? EndStream(format_->ErrorEvents(status)) : exchange_->Respond(format_->ErrorResponse(status));
    End();
  }

  void EndStream(std::string events) {
    exchange_->SendEvents(std::move(events));
    exchange_->EndEvents();
  }

  // Releases everything that belongs to the server, since the engine may keep a listener after the server is gone.
  void End() {
    for (const Choice& choice : std::exchange(choices_, {})) {
      if (choice.running) engine_.Cancel(*choice.running);
    }
    format_.reset();
    record_.reset();
    const MutexLock lock(mutex_);
    task_queue_ = nullptr;
    exchange_.reset();
  }

  coordinator::Engine& engine_;
  const GenerationRequest request_;
  const bool many_prompt_logprobs_;
  std::unique_ptr<WireFormat> format_;
  std::unique_ptr<monitor::RequestRecord> record_;
  std::vector<Choice> choices_;
  std::vector<ChoiceOutput> unsent_;  // for each choice
  bool streaming_ = false;
  size_t finished_ = 0;
  bool cut_short_ = false;
  Usage usage_;
  std::shared_ptr<HttpExchange> exchange_;  // for use in tasks; null once the request has ended

  Mutex mutex_;
  HttpExchange* task_queue_ ABSL_GUARDED_BY(mutex_);  // the same exchange, for Post to use on any thread
};

}  // namespace

void Generate(coordinator::Engine& engine, const text::TextModel& text, ParsedRequest parsed,
              std::unique_ptr<monitor::RequestRecord> record, const std::shared_ptr<HttpExchange>& exchange,
              std::chrono::milliseconds keep_alive) {
  std::make_shared<Generation>(engine, std::move(parsed), std::move(record), exchange)->Run(text, keep_alive);
}

}  // namespace caravan::http
