// Separates the parts of a model's reply.
#pragma once

#include <string>

#include "base/vocabulary.h"

namespace caravan {

// New text of a reply. Where both parts have some, the reasoning came first.
struct TextDelta {
  std::string reasoning;
  std::string content;

  bool empty() const { return reasoning.empty() && content.empty(); }
  bool operator==(const TextDelta&) const = default;
};

// Appends bytes, which may end inside a character, and leaves out the markers that separate the parts.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  virtual void Add(TokenId token, TextDelta& bytes) = 0;

  // Gives up what was held back in case it began a marker.
  virtual void Finish(TextDelta& bytes) = 0;

  virtual bool in_reasoning() const = 0;
};

}  // namespace caravan
