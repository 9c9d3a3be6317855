// A reply as a list of blocks, which is how Anthropic's messages and OpenAI's responses have it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/http/generation.h"

namespace caravan {

struct ReplyBlock {
  enum class Kind { kReasoning, kContent, kCall };

  Kind kind = Kind::kContent;
  std::string text;  // so far; of a call, its arguments
  std::string call_id;
  std::string tool;
};

// For one choice. Blocks come one after another. A whole reply is a stream whose events are dropped, so the two agree.
class BlockFormat : public ReplyFormat {
 public:
  HttpResponse Whole(const std::vector<Output>& choices, const Usage& usage) final;
  std::string Events(const Output& output) override;

 protected:
  // The events of the latest block. `cut_short` says that a limit ended the reply in it.
  virtual std::string Open(const ReplyBlock& block) = 0;
  virtual std::string Extend(const ReplyBlock& block, const std::string& piece) = 0;
  virtual std::string Close(const ReplyBlock& block, bool cut_short) = 0;

  // Once every block is closed.
  virtual std::string WholeBody(const Usage& usage) = 0;

  // The latest block as far as it has come, unless it is closed.
  const std::optional<ReplyBlock>& open_block() const { return open_; }

  // Once the reply has ended.
  Ending ending() const { return ending_; }
  const std::string& stop_string() const { return stop_string_; }

 private:
  std::string Add(ReplyBlock piece);

  std::optional<ReplyBlock> open_;
  Ending ending_ = Ending::kStopToken;
  std::string stop_string_;
};

}  // namespace caravan
