// How models mark the parts of a reply. The grammar that constrains a reply and the parser that reads it share this.
#pragma once

#include <string_view>
#include <vector>

#include "coordinator/text/marked_text.h"

namespace caravan {

enum class CallSyntax { kNone, kKimiK2, kKimiK3, kHorizonXml, kHorizonTypedXml, kHorizonJson };

// A tag is its control token if the vocabulary has one, so that a reply can quote it as text, and is text otherwise.
// Each begins with its only '<'.
using Tags = std::vector<std::string_view>;

// All empty for a model that does not reason.
struct ReasoningTags {
  Tags openers;
  Tags closers;         // any of them closes any opener
  Tags tool_openers;    // these end the reasoning too
  bool padded = false;  // newlines after a tag are part of it

  // The tags that a chat template writes.
  static ReasoningTags Of(std::string_view chat_template);
};

// Whether the template wrote one of the tags last, apart from whitespace.
bool EndsWithTag(const MarkedText& prompt, const Tags& tags);

// Those that a syntax does not have are empty.
struct CallTags {
  std::string_view open_calls, close_calls;
  std::string_view open_call, close_call;
  std::string_view open_arguments;
  std::string_view open_key, close_key, open_type, close_type, open_value, close_value;

  static const CallTags& Of(CallSyntax syntax);

  Tags All() const;

  // The tags that begin the calls. Kimi K2 sometimes goes straight to the first.
  Tags Openers() const;
};

struct ReplySyntax {
  enum class Start { kInReasoning, kMayReason, kInContent };

  CallSyntax calls = CallSyntax::kNone;
  Start start = Start::kInContent;
  ReasoningTags reasoning;
};

}  // namespace caravan
