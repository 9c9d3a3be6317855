#include "coordinator/http/generation.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <utility>

#include "coordinator/text/output_decoder.h"

namespace caravan {
namespace {

void MoveTo(std::vector<ScoredToken>& target, std::vector<ScoredToken>& source) {
  std::ranges::move(source, std::back_inserter(target));
}

void Append(TextDelta& text, const TextDelta& more) {
  text.reasoning += more.reasoning;
  text.content += more.content;
}

// The engine's listeners own it. All its work happens in the exchange's tasks, one at a time.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  Generation(Engine& engine, Translation translation, std::shared_ptr<Exchange> exchange)
      : engine_(engine),
        request_(std::move(translation.request)),
        format_(std::move(translation.format)),
        exchange_(std::move(exchange)) {}

  void Start(const TextModel& text, std::chrono::milliseconds keep_alive) {
    for (const ChatPrompt& prompt : request_.prompts) {
      usage_.prompt_tokens += std::ssize(prompt.tokens);
      for (int sample = 0; sample < request_.samples; ++sample) {
        if (const Status status = Submit(text, prompt, sample); !status.ok()) {
          exchange_->Respond(format_->Failure(status));
          return End();
        }
      }
    }
    exchange_->OnAbandoned([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->End();
    });
    if (request_.stream) {
      exchange_->StartEvents(keep_alive);
      exchange_->SendEvents(format_->FirstEvents());
    }
  }

 private:
  struct Choice {
    std::optional<RequestId> running;
    OutputDecoder decoder;
  };

  Status Submit(const TextModel& text, const ChatPrompt& prompt, int sample) {
    Request request = {.prompt = prompt.tokens,
                       .max_new_tokens = request_.max_new_tokens,
                       .sampling = request_.sampling,
                       .stop_tokens = request_.stop_tokens,
                       .score_prompt = request_.score_prompt};
    request.sampling.seed += static_cast<uint64_t>(sample);
    const size_t index = choices_.size();
    auto listener = [self = shared_from_this(), index](Update update) { self->Deliver(index, std::move(update)); };
    ASSIGN_OR_RETURN(const RequestId id, engine_.Submit(std::move(request), std::move(listener)));
    choices_.push_back({id, request_.chat ? OutputDecoder(text, prompt, request_.stop_strings)
                                          : OutputDecoder(text, request_.stop_strings)});
    unsent_.push_back({.choice = static_cast<int>(index)});
    return OkStatus();
  }

  // On the engine's thread, perhaps after the server has stopped.
  void Deliver(size_t index, Update update) {
    const std::lock_guard lock(mutex_);
    if (!exchange_) return;
    exchange_->Post([self = shared_from_this(), index, update = std::move(update)]() mutable {
      if (self->exchange_ && self->choices_[index].running) self->Absorb(index, update);
    });
  }

  void Absorb(size_t index, Update& update) {
    if (!update.status.ok()) return Fail(update.status);
    Choice& choice = choices_[index];
    Output& output = unsent_[index];
    MoveTo(output.prompt_scores, update.prompt_scores);
    for (ScoredToken& token : update.tokens) {
      if (std::ranges::count(request_.stop_tokens, token.token) == 0) {
        Append(output.text, choice.decoder.Add(token.token));
      }
      output.tokens.push_back(std::move(token));
      ++usage_.output_tokens;
      if (choice.decoder.stopped()) break;
    }
    if (update.finish || choice.decoder.stopped()) {
      if (!update.finish) engine_.Cancel(*choice.running);
      choice.running.reset();
      Append(output.text, choice.decoder.Finish());
      output.finish = choice.decoder.stopped() ? FinishReason::kStop : update.finish;
      usage_.reasoning_tokens += choice.decoder.reasoning_tokens();
      ++finished_;
    }
    if (request_.stream && (output.finish || !output.tokens.empty())) {
      exchange_->SendEvents(format_->Events(output));
      output = {.choice = output.choice};
    }
    if (finished_ == choices_.size()) Succeed();
  }

  void Succeed() {
    if (request_.stream) return EndStream(format_->LastEvents(usage_));
    exchange_->Respond(format_->Whole(unsent_, usage_));
    End();
  }

  void Fail(const Status& status) {
    if (request_.stream) return EndStream(format_->FailureEvents(status));
    exchange_->Respond(format_->Failure(status));
    End();
  }

  void EndStream(std::string events) {
    exchange_->SendEvents(std::move(events));
    exchange_->EndEvents();
    End();
  }

  // Lets go of all that belongs to the server, since the engine may keep a listener for longer.
  void End() {
    for (const Choice& choice : std::exchange(choices_, {})) {
      if (choice.running) engine_.Cancel(*choice.running);
    }
    format_.reset();
    const std::lock_guard lock(mutex_);
    exchange_.reset();
  }

  Engine& engine_;
  const GenerationRequest request_;
  std::unique_ptr<ReplyFormat> format_;
  std::vector<Choice> choices_;
  std::vector<Output> unsent_;  // for each choice
  size_t finished_ = 0;
  Usage usage_;

  std::mutex mutex_;                    // held to change `exchange_`, and to read it outside its tasks
  std::shared_ptr<Exchange> exchange_;  // null once this has ended
};

}  // namespace

void Generate(Engine& engine, const TextModel& text, Translation translation, const std::shared_ptr<Exchange>& exchange,
              std::chrono::milliseconds keep_alive) {
  const auto generation = std::make_shared<Generation>(engine, std::move(translation), exchange);
  exchange->Post([generation, &text, keep_alive] { generation->Start(text, keep_alive); });
}

}  // namespace caravan
