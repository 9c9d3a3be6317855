#include "coordinator/text/reply/marker.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "coordinator/text/grammar/json_rules.h"
#include "coordinator/text/grammar/regex.h"

namespace caravan::text {
namespace {

using grammar::kFirstControl;
using grammar::Symbol;

constexpr std::string_view kIdPattern = "[A-Za-z0-9_-]{1,40}";
constexpr std::string_view kNumberPattern = R"(\d{1,6})";

bool IsWildcard(Symbol symbol) { return symbol < 0; }
bool IsControl(Symbol symbol) { return symbol >= kFirstControl; }

bool WildcardTakes(Symbol wildcard, Symbol symbol) {
  if (IsControl(symbol)) return false;
  const auto byte = static_cast<char>(symbol);
  if (wildcard == Marker::kSpace) return kWhitespace.find(byte) != std::string_view::npos;
  if (wildcard == Marker::kNumber) return absl::ascii_isdigit(byte);
  return absl::ascii_isalnum(byte) || byte == '_' || byte == '-';
}

}  // namespace

Marker::Marker(std::string_view text, const Tokenizer& tokenizer) {
  while (!text.empty()) {
    const std::optional<TokenId> token = tokenizer.MatchControl(text);
    symbols_.push_back(token ? kFirstControl + *token : static_cast<unsigned char>(text[0]));
    text.remove_prefix(token ? tokenizer.Bytes(*token).size() : 1);
  }
}

Marker::Marker(Wildcard wildcard) : symbols_{wildcard} {}

Marker operator+(Marker first, const Marker& second) {
  for (const Symbol symbol : second.symbols_) {
    const bool repeats_space = symbol == Marker::kSpace && !first.empty() && first.symbols_.back() == Marker::kSpace;
    if (!repeats_space) first.symbols_.push_back(symbol);
  }
  return first;
}

std::string Marker::Text(const Tokenizer& tokenizer) const {
  std::string text;
  for (const Symbol symbol : symbols_) {
    text += symbol == kSpace ? " " : symbol == kId ? "ID" : symbol == kNumber ? "N" : SymbolText(symbol, tokenizer);
  }
  return text;
}

Marker Marker::Trigger() const {
  const auto control = std::ranges::find_if(symbols_, IsControl);
  Marker trigger;
  trigger.symbols_.assign(symbols_.begin(),
                          control != symbols_.end() ? control + 1 : std::ranges::find_if(symbols_, IsWildcard));
  return trigger;
}

std::optional<Marker> Marker::After(const Marker& prefix) const {
  const auto [own, other] = std::ranges::mismatch(symbols_, prefix.symbols_);
  if (other != prefix.symbols_.end()) return std::nullopt;
  Marker rest;
  rest.symbols_.assign(own, symbols_.end());
  return rest;
}

std::optional<TokenId> Marker::FirstControl() const {
  const auto control = std::ranges::find_if(symbols_, IsControl);
  return control == symbols_.end() ? std::nullopt : std::optional(*control - kFirstControl);
}

char Marker::FirstByte() const {
  return empty() || IsWildcard(symbols_[0]) || StartsWithControl() ? grammar::kNoByte : static_cast<char>(symbols_[0]);
}

Marker::Match Marker::MatchStart(std::span<const Symbol> input) const {
  size_t at = 0;
  for (const Symbol symbol : symbols_) {
    // A wildcard's run is bounded, so that a parser holds back only a bounded part of a reply.
    const size_t limit = IsWildcard(symbol) ? std::min(input.size(), at + grammar::kMaxWhitespace) : at;
    while (at < limit && WildcardTakes(symbol, input[at])) ++at;
    if (at == input.size()) return {.needs_more = true};
    if (!IsWildcard(symbol) && input[at++] != symbol) return {};
  }
  return {.length = at};
}

std::string Marker::Pattern() const {
  std::string pattern;
  for (const Symbol symbol : symbols_) {
    if (IsWildcard(symbol)) {
      pattern += symbol == kSpace ? R"([ \t\r\n]*)" : symbol == kId ? kIdPattern : kNumberPattern;
    } else {
      pattern += symbol < 0x80 ? fmt::format("\\x{:02X}", symbol) : std::string(1, static_cast<char>(symbol));
    }
  }
  return pattern;
}

grammar::RuleId Marker::AddRule(grammar::RuleId space, grammar::Grammar& grammar) const {
  static const grammar::Language ids = grammar::Matching(kIdPattern);
  static const grammar::Language numbers = grammar::Matching(kNumberPattern);
  std::vector<grammar::RuleId> parts;
  std::string text;
  const auto end_text = [&] {
    if (!text.empty()) parts.push_back(grammar.Literal(std::exchange(text, {})));
  };
  for (const Symbol symbol : symbols_) {
    if (!IsWildcard(symbol) && !IsControl(symbol)) {
      text += static_cast<char>(symbol);
      continue;
    }
    end_text();
    parts.push_back(IsControl(symbol)  ? grammar.Control(symbol - kFirstControl)
                    : symbol == kSpace ? space
                                       : grammar.Text({symbol == kId ? ids : numbers}));
  }
  end_text();
  return parts.size() == 1 ? parts[0] : grammar.Sequence(std::move(parts));
}

grammar::Language StringsWithout(std::span<const Marker> markers) {
  std::vector<std::string> patterns;
  for (const Marker& marker : markers) {
    if (!marker.FirstControl()) patterns.push_back(marker.Pattern());
  }
  if (patterns.empty()) return {};
  return grammar::Matching(fmt::format("(?!{0}({1})){0}", kAnyText, fmt::join(patterns, "|")));
}

std::string SymbolText(Symbol symbol, const Tokenizer& tokenizer) {
  return IsControl(symbol) ? tokenizer.Bytes(symbol - kFirstControl) : std::string(1, static_cast<char>(symbol));
}

}  // namespace caravan::text
