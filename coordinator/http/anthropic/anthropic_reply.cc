#include "coordinator/http/anthropic/anthropic_reply.h"

#include <nlohmann/json.hpp>

#include "coordinator/http/anthropic/anthropic_api.h"
#include "coordinator/http/block_format.h"
#include "coordinator/http/reply_json.h"

namespace caravan::http {
namespace {

using enum ReplyBlock::Kind;

const char* StopReason(EndReason end_reason) {
  switch (end_reason) {
    case EndReason::kStopToken:
      return "end_turn";
    case EndReason::kStopString:
      return "stop_sequence";
    case EndReason::kToolCalls:
      return "tool_use";
    case EndReason::kTokenLimit:
      return "max_tokens";
    case EndReason::kContextLimit:
      break;
  }
  return "model_context_window_exceeded";
}

// In this API the input tokens leave out the cached ones.
text::Json UsageJson(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.output_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens}}}};
}

class MessageReply final : public BlockFormat {
 public:
  MessageReply(std::string model, bool omit_thinking) : model_(std::move(model)), omit_thinking_(omit_thinking) {}

  HttpResponse ErrorResponse(const Status& status) override { return AnthropicApi().ErrorResponse(status); }

  std::string FirstEvents(const Usage& usage) override {
    return TypedEvent({{"type", "message_start"}, {"message", MessageJson(usage)}});
  }

  std::string KeepAliveEvents() override { return TypedEvent({{"type", "ping"}}); }

  std::string LastEvents(const Usage& usage) override {
    return TypedEvent({{"type", "message_delta"}, {"delta", StopJson()}, {"usage", UsageJson(usage)}}) +
           TypedEvent({{"type", "message_stop"}});
  }

  std::string ErrorEvents(const Status& status) override {
    return fmt::format("event: error\ndata: {}\n\n", AnthropicApi().ErrorResponse(status).body);
  }

 private:
  std::string Open(const ReplyBlock& block) override {
    if (block.kind == kReasoning) content_.push_back({{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
    if (block.kind == kContent) content_.push_back({{"type", "text"}, {"text", ""}});
    if (block.kind == kCall) {
      content_.push_back(
          {{"type", "tool_use"}, {"id", block.call_id}, {"name", block.tool}, {"input", text::Json::object()}});
    }
    return TypedEvent({{"type", "content_block_start"}, {"index", index()}, {"content_block", content_.back()}});
  }

  // Omitted thinking still sends empty deltas, so that a client can see that the model is working.
  std::string Extend(const ReplyBlock& block, const std::string& piece) override {
    if (block.kind == kReasoning) return Delta("thinking_delta", "thinking", omit_thinking_ ? "" : piece);
    if (block.kind == kContent) return Delta("text_delta", "text", piece);
    return Delta("input_json_delta", "partial_json", piece);
  }

  std::string Close(const ReplyBlock& block, bool /*cut_short*/) override {
    text::Json& whole = content_.back();
    std::string events;
    if (block.kind == kReasoning) {
      // Some clients drop a block without a signature.
      const std::string signature = PackReasoning(omit_thinking_ ? block.text : "");
      whole["signature"] = signature;
      if (!omit_thinking_) whole["thinking"] = block.text;
      events = Delta("signature_delta", "signature", signature);
    } else if (block.kind == kContent) {
      whole["text"] = block.text;
    } else if (StatusOr<text::Json> input = text::ParseBody(block.text); input.ok()) {
      whole["input"] = *std::move(input);
    }
    return events + TypedEvent({{"type", "content_block_stop"}, {"index", index()}});
  }

  std::string FullBody(const Usage& usage) override {
    text::Json message = MessageJson(usage);
    message.update(StopJson());
    return text::Serialize(message);
  }

  size_t index() const { return content_.size() - 1; }

  std::string Delta(const char* type, const char* key, const std::string& text) const {
    return TypedEvent({{"type", "content_block_delta"}, {"index", index()}, {"delta", {{"type", type}, {key, text}}}});
  }

  text::Json StopJson() const {
    return {{"stop_reason", StopReason(end_reason())}, {"stop_sequence", OrNull(stop_string())}};
  }

  text::Json MessageJson(const Usage& usage) const {
    return {{"id", id_},           {"type", "message"},      {"role", "assistant"},      {"model", model_},
            {"content", content_}, {"stop_reason", nullptr}, {"stop_sequence", nullptr}, {"usage", UsageJson(usage)}};
  }

  std::string id_ = NewId("msg_");
  std::string model_;
  bool omit_thinking_;
  text::Json content_ = text::Json::array();
};

}  // namespace

std::unique_ptr<WireFormat> MessageFormat(std::string model, bool omit_thinking) {
  return std::make_unique<MessageReply>(std::move(model), omit_thinking);
}

}  // namespace caravan::http
