// Separates the parts of a model's reply.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/inference/types.h"

namespace caravan::text {

class Tokenizer;

// A piece of a tool call. Calls come one after another, and the pieces of `arguments` join to one JSON object unless
// the reply was cut short.
struct ToolCallDelta {
  int index = 0;     // among the calls of the reply
  std::string id;    // only in a call's first piece: "call_" and 24 random letters and digits
  std::string name;  // only in a call's first piece
  std::string arguments;

  bool operator==(const ToolCallDelta&) const = default;
};

// New parts of a reply, in the order in which they came. No reasoning or content follows a call.
struct TextDelta {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallDelta> calls;  // at most one piece of each

  // Joins the pieces of a call, so appending all of a reply's deltas gives the whole reply.
  void Append(const TextDelta& more) {
    reasoning += more.reasoning;
    content += more.content;
    for (const ToolCallDelta& call : more.calls) Append(call);
  }

  void Append(const ToolCallDelta& call) {
    if (calls.empty() || calls.back().index != call.index) return calls.push_back(call);
    calls.back().arguments += call.arguments;
  }

  bool empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
  bool operator==(const TextDelta&) const = default;
};

// Appends bytes, which may end inside a character, and leaves out the markers that separate the parts.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  virtual void Add(TokenId token, TextDelta& bytes) = 0;

  // Call it after the last token. It appends what was held back in case it began a marker.
  virtual void Finish(TextDelta& bytes) = 0;

  virtual bool in_reasoning() const = 0;
};

// For a raw completion, all of which is content. `tokenizer` must outlive the parser.
std::unique_ptr<ReplyParser> NewPlainTextParser(const Tokenizer& tokenizer);

}  // namespace caravan::text
