// A reply as a list of blocks, the structure that Anthropic's Messages API and OpenAI's Responses API share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/http/generation.h"

namespace caravan::http {

struct ReplyBlock {
  enum class Kind { kReasoning, kContent, kCall };

  Kind kind = Kind::kContent;
  std::string text;  // the text so far; for a tool call, its arguments
  std::string call_id;
  std::string tool;
};

// Formats a single choice, whose blocks never overlap. A non-streamed reply is built by running the stream and
// discarding its events, so the two always agree.
class BlockFormat : public WireFormat {
 public:
  HttpResponse FullResponse(const std::vector<ChoiceOutput>& choices, const Usage& usage) final;
  std::string Events(const ChoiceOutput& output) override;

 protected:
  // These return the stream events for the current block. `cut_short` says that a limit ended the reply inside it.
  virtual std::string Open(const ReplyBlock& block) = 0;
  virtual std::string Extend(const ReplyBlock& block, const std::string& piece) = 0;
  virtual std::string Close(const ReplyBlock& block, bool cut_short) = 0;

  // The body of a non-streamed response. It is called after every block is closed.
  virtual std::string FullBody(const Usage& usage) = 0;

  // The current block with its text so far, or nothing if no block is open.
  const std::optional<ReplyBlock>& open_block() const { return open_; }

  // These are valid once the reply has ended.
  EndReason end_reason() const { return end_reason_; }
  const std::string& stop_string() const { return stop_string_; }

 private:
  std::string Add(ReplyBlock piece);

  std::optional<ReplyBlock> open_;
  EndReason end_reason_ = EndReason::kStopToken;
  std::string stop_string_;
};

}  // namespace caravan::http
