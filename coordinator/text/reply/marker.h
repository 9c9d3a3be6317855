// A delimiter in a model's reply, such as `</think>` or `<tool_call> {"name": "`.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/grammar/grammar.h"
#include "coordinator/text/tokenizer.h"

namespace caravan::text {

inline constexpr std::string_view kWhitespace = " \t\r\n";

// A marker is a sequence of bytes, control tokens and wildcards. Where the vocabulary has a control token for part of
// it, only that token matches, so a reply can quote the marker as text.
class Marker {
 public:
  enum Wildcard : grammar::Symbol {
    kSpace = -1,   // any whitespace, or none
    kId = -2,      // a call's id
    kNumber = -3,  // a call's index
  };

  struct Match {
    size_t length = 0;        // of a complete match, or 0
    bool needs_more = false;  // the input ended inside the marker
  };

  Marker() = default;
  Marker(std::string_view text, const Tokenizer& tokenizer);
  explicit Marker(Wildcard wildcard);

  // Adjacent kSpace wildcards become one, since two would make the grammar ambiguous.
  friend Marker operator+(Marker first, const Marker& second);
  bool operator==(const Marker&) const = default;

  bool empty() const { return symbols_.empty(); }
  std::span<const grammar::Symbol> symbols() const { return symbols_; }

  // The marker's spelling, with " ", "ID" and "N" for the wildcards.
  std::string Text(const Tokenizer& tokenizer) const;

  // The part whose appearance commits a reply to the whole marker: up to and including the first control token, or if
  // there is none, up to the first wildcard.
  Marker Trigger() const;

  // Returns the rest of the marker, or nullopt if it does not start with `prefix`.
  std::optional<Marker> After(const Marker& prefix) const;

  std::optional<TokenId> FirstControl() const;
  bool StartsWithControl() const { return !empty() && symbols_[0] >= grammar::kFirstControl; }

  // The first symbol if it is a byte, and otherwise grammar::kNoByte.
  char FirstByte() const;

  // Matches the marker against the start of `input`.
  Match MatchStart(std::span<const grammar::Symbol> input) const;

  // A regular expression that matches the same text. The marker must have no control token.
  std::string Pattern() const;

  // Adds a rule for the marker. `space` is the rule for kSpace.
  grammar::RuleId AddRule(grammar::RuleId space, grammar::Grammar& grammar) const;

 private:
  std::vector<grammar::Symbol> symbols_;
};

// A regular expression that matches any text.
inline constexpr std::string_view kAnyText = R"([\x00-\u{10FFFF}]*)";

// Returns the strings in which none of the markers occurs. Text cannot spell a marker that has a control token.
grammar::Language StringsWithout(std::span<const Marker> markers);

// Returns the text of a byte or of a control token.
std::string SymbolText(grammar::Symbol symbol, const Tokenizer& tokenizer);

}  // namespace caravan::text
