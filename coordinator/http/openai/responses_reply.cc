#include "coordinator/http/openai/responses_reply.h"

#include <ctime>
#include <utility>

#include "coordinator/http/block_format.h"
#include "coordinator/http/openai/openai_api.h"
#include "coordinator/http/reply_json.h"
#include "coordinator/text/json.h"

namespace caravan::http {
namespace {

using enum ReplyBlock::Kind;

text::Json UsageJson(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.output_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.output_tokens}};
}

const char* StatusName(bool cut_short) { return cut_short ? "incomplete" : "completed"; }

class ResponseReply final : public BlockFormat {
 public:
  ResponseReply(const text::Tokenizer& tokenizer, text::Json echoed, ResponseOptions options)
      : tokenizer_(tokenizer), echoed_(std::move(echoed)), options_(std::move(options)) {}

  HttpResponse ErrorResponse(const Status& status) override { return OpenAiApi().ErrorResponse(status); }

  std::string FirstEvents(const Usage& /*usage*/) override {
    const std::string created = Event("response.created", {{"response", ResponseJson("in_progress")}});
    return created + KeepAliveEvents();
  }

  // The keep-alive is a real event, because Codex drops a stream after five minutes of SSE comments alone, and a long
  // prefill can take longer.
  std::string KeepAliveEvents() override {
    return Event("response.in_progress", {{"response", ResponseJson("in_progress")}});
  }

  std::string Events(const ChoiceOutput& output) override {
    for (size_t i = 0; options_.logprobs && i < output.tokens.size(); ++i) {
      AttributeLogprob(output.tokens[i], output.content_bytes[i]);
    }
    return BlockFormat::Events(output);
  }

  std::string LastEvents(const Usage& usage) override {
    return Event(fmt::format("response.{}", StatusName(incomplete())), {{"response", FinalJson(usage)}});
  }

  std::string ErrorEvents(const Status& status) override {
    text::Json error = {{"code", "server_error"}, {"message", Message(status)}};
    text::Json response = ResponseJson("failed");
    response["error"] = error;
    error["param"] = nullptr;
    const std::string first = Event("error", error);
    return first + Event("response.failed", {{"response", std::move(response)}});
  }

 private:
  std::string Open(const ReplyBlock& block) override {
    items_.push_back(block.kind == kCall ? CallItem(block) : TextItem(block));
    items_.back()["status"] = "in_progress";
    std::string events = Event("response.output_item.added", {{"output_index", index()}, {"item", items_.back()}});
    if (block.kind != kCall) events += PartEvent("response.content_part.added", {{"part", Part(block)}});
    return events;
  }

  std::string Extend(const ReplyBlock& block, const std::string& piece) override {
    if (block.kind == kReasoning) return PartEvent("response.reasoning_text.delta", {{"delta", piece}});
    if (block.kind == kContent) {
      const text::Json logprobs = LogprobsJson(tokenizer_, std::exchange(content_tokens_, {}));
      logprobs_.insert(logprobs_.end(), logprobs.begin(), logprobs.end());
      return PartEvent("response.output_text.delta", {{"delta", piece}, {"logprobs", logprobs}});
    }
    return Tool(block).free_form ? "" : ItemEvent("response.function_call_arguments.delta", {{"delta", piece}});
  }

  std::string Close(const ReplyBlock& block, bool cut_short) override {
    const std::string events = block.kind == kCall ? CloseCall(block) : CloseText(block);
    items_.back()["status"] = StatusName(cut_short);
    return events + Event("response.output_item.done", {{"output_index", index()}, {"item", items_.back()}});
  }

  std::string FullBody(const Usage& usage) override { return text::Serialize(FinalJson(usage)); }

  static text::Json TextItem(const ReplyBlock& block) {
    if (block.kind == kContent) {
      return {{"id", NewId("msg_")}, {"type", "message"}, {"role", "assistant"}, {"content", text::Json::array()}};
    }
    return {{"id", NewId("rs_")},
            {"type", "reasoning"},
            {"summary", text::Json::array()},
            {"content", text::Json::array()}};
  }

  text::Json CallItem(const ReplyBlock& block) const {
    const ResponseTool tool = Tool(block);
    text::Json item = {{"id", NewId(tool.free_form ? "ctc_" : "fc_")},
                       {"type", tool.free_form ? "custom_tool_call" : "function_call"},
                       {"call_id", block.call_id},
                       {"name", tool.name},
                       {tool.free_form ? "input" : "arguments", ""}};
    if (!tool.tool_namespace.empty()) item["namespace"] = tool.tool_namespace;
    return item;
  }

  text::Json Part(const ReplyBlock& block) const {
    if (block.kind == kReasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
    return {
        {"type", "output_text"}, {"text", block.text}, {"annotations", text::Json::array()}, {"logprobs", logprobs_}};
  }

  std::string CloseText(const ReplyBlock& block) {
    const text::Json part = Part(block);
    items_.back()["content"].push_back(part);
    text::Json done = {{"text", block.text}};
    if (block.kind == kContent) {
      done["logprobs"] = std::exchange(logprobs_, text::Json::array());
    } else if (options_.packed_reasoning) {
      items_.back()["encrypted_content"] = PackReasoning(block.text);
    }
    const std::string events =
        PartEvent(fmt::format("response.{}.done", text::StringOf(text::Member(part, "type"))), done);
    return events + PartEvent("response.content_part.done", {{"part", part}});
  }

  std::string CloseCall(const ReplyBlock& block) {
    if (const ResponseTool tool = Tool(block); !tool.free_form) {
      items_.back()["arguments"] = block.text;
      return ItemEvent("response.function_call_arguments.done", {{"name", tool.name}, {"arguments", block.text}});
    }
    const StatusOr<text::Json> arguments = text::ParseBody(block.text);
    const std::string input = arguments.ok() ? text::StringOf(text::Member(*arguments, kFreeFormArgument)) : "";
    items_.back()["input"] = input;
    const std::string events = ItemEvent("response.custom_tool_call_input.delta", {{"delta", input}});
    return events + ItemEvent("response.custom_tool_call_input.done", {{"input", input}});
  }

  ResponseTool Tool(const ReplyBlock& block) const {
    const auto found = options_.tools.find(block.tool);
    return found == options_.tools.end() ? ResponseTool{.name = block.tool} : found->second;
  }

  // This API gives logprobs for content only. New content is attributed to the latest tokens, as many as it takes to
  // cover its bytes.
  void AttributeLogprob(const ScoredToken& token, size_t content_bytes) {
    pending_tokens_.push_back(token);
    if (content_bytes == 0) return;
    auto first = pending_tokens_.end();
    for (size_t spelled = 0; spelled < content_bytes && first != pending_tokens_.begin();) {
      spelled += tokenizer_.Bytes((--first)->token).size();
    }
    content_tokens_.insert(content_tokens_.end(), first, pending_tokens_.end());
    pending_tokens_.clear();
  }

  size_t index() const { return items_.size() - 1; }
  bool incomplete() const { return IsCutShort(end_reason()) && !options_.prewarm; }

  std::string Event(const std::string& type, const text::Json& fields) {
    text::Json data = {{"type", type}, {"sequence_number", sequence_number_++}};
    data.update(fields);
    return TypedEvent(data);
  }

  std::string ItemEvent(const std::string& type, text::Json fields) {
    fields.update({{"item_id", text::Member(items_.back(), "id")}, {"output_index", index()}});
    return Event(type, fields);
  }

  std::string PartEvent(const std::string& type, text::Json fields) {
    fields["content_index"] = 0;
    return ItemEvent(type, std::move(fields));
  }

  // The output so far, including the open block. OpenAI's JavaScript client replaces what it has accumulated with this
  // at each keep-alive, and appends the next delta to it.
  text::Json OutputJson() const {
    text::Json items = items_;
    const std::optional<ReplyBlock>& block = open_block();
    if (!block) return items;
    if (block->kind != kCall) {
      items.back()["content"].push_back(Part(*block));
    } else if (!Tool(*block).free_form) {
      items.back()["arguments"] = block->text;
    }
    return items;
  }

  text::Json ResponseJson(const char* progress) const {
    text::Json response = {{"id", id_},          {"object", "response"},  {"created_at", created_},
                           {"status", progress}, {"error", nullptr},      {"incomplete_details", nullptr},
                           {"usage", nullptr},   {"output", OutputJson()}};
    response.update(echoed_);
    return response;
  }

  text::Json FinalJson(const Usage& usage) const {
    text::Json response = ResponseJson(StatusName(incomplete()));
    response["usage"] = UsageJson(usage);
    if (incomplete()) {
      response["incomplete_details"] = {{"reason", "max_output_tokens"}};
    } else {
      response["completed_at"] = std::time(nullptr);
    }
    return response;
  }

  const text::Tokenizer& tokenizer_;
  text::Json echoed_;
  ResponseOptions options_;
  std::string id_ = NewId("resp_");
  std::time_t created_ = std::time(nullptr);
  int64_t sequence_number_ = 0;
  text::Json items_ = text::Json::array();

  std::vector<ScoredToken> pending_tokens_;    // tokens since the last one that produced content
  std::vector<ScoredToken> content_tokens_;    // tokens of content that no event has carried yet
  text::Json logprobs_ = text::Json::array();  // of the open message
};

}  // namespace

std::unique_ptr<WireFormat> ResponsesFormat(const text::Tokenizer& tokenizer, text::Json echoed,
                                            ResponseOptions options) {
  return std::make_unique<ResponseReply>(tokenizer, std::move(echoed), std::move(options));
}

}  // namespace caravan::http
