// Turns generated tokens into text as they arrive.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "coordinator/text/reply_parser.h"
#include "coordinator/text/stop_strings.h"
#include "coordinator/text/text_model.h"

namespace caravan::text {

// Gives whole UTF-8 characters only, with U+FFFD for broken ones, and leaves out special tokens and stop tokens. Stop
// strings end the content, and are not looked for in reasoning or calls. One decoder serves one sequence, on one thread
// at a time, and must not outlive `model`.
class OutputDecoder {
 public:
  // For a raw completion, all of which is content.
  OutputDecoder(const TextModel& model, const std::vector<std::string>& stop_strings);

  // For the reply to a chat prompt.
  OutputDecoder(const TextModel& model, const ChatPrompt& prompt, const std::vector<std::string>& stop_strings);

  // Text that may turn out to begin a stop string or a marker is held back until that is known.
  TextDelta Add(TokenId token);

  // Call it once, after the last token: gives what was held back, less a character that the end cut short.
  TextDelta Finish();

  // Whether a stop string was met. It and all that follows are dropped, so the caller should cancel the request.
  bool stopped() const { return stops_.stopped(); }
  const std::string& stop_string() const { return stops_.met(); }

  // How many of the tokens so far were reasoning.
  int reasoning_tokens() const { return reasoning_tokens_; }

  // How many tool calls have begun.
  int calls() const { return calls_; }

 private:
  TextDelta TakeWholeCharacters();

  const TextModel* model_;
  std::unique_ptr<ReplyParser> parser_;
  StopStrings stops_;
  TextDelta bytes_;
  int reasoning_tokens_ = 0;
  int calls_ = 0;
};

}  // namespace caravan::text
