#include "coordinator/text/probe/atoms.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <utility>

#include "coordinator/text/chat/template_variables.h"
#include "coordinator/text/reply/marker.h"
#include "coordinator/text/utf8.h"

namespace caravan::text {
namespace {

using enum Atom::Kind;

// Returns the length of the <tag> or [TAG] that `text` begins with, or 0.
size_t TagLength(std::string_view text) {
  size_t end = std::string_view::npos;
  if (text[0] == '<') end = text.find_first_of("<>\" \t\r\n", 1);
  if (text[0] == '[') end = text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_/", 1);
  return end != std::string_view::npos && end > 1 && text[end] == (text[0] == '<' ? '>' : ']') ? end + 1 : 0;
}

std::pair<Atom::Kind, size_t> FirstAtom(std::string_view text, const Tokenizer& tokenizer) {
  if (const std::optional<TokenId> token = tokenizer.MatchControl(text)) return {kTag, tokenizer.Bytes(*token).size()};
  if (const size_t length = TagLength(text); length > 0) return {kTag, length};
  if (const size_t length = std::min(text.size(), text.find_first_not_of(kWhitespace)); length > 0)
    return {kSpace, length};
  const auto in_word = [](char byte) { return absl::ascii_isalnum(byte) || byte == '_'; };
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, in_word));
  if (word.empty()) return {kOther, Utf8Length(text[0])};
  if (word == ShortCallId(0) || word == ShortCallId(1)) return {kId, word.size()};
  return {std::ranges::all_of(word, absl::ascii_isdigit) ? kNumber : kWord, word.size()};
}

}  // namespace

Atoms SplitIntoAtoms(std::string_view text, const Tokenizer& tokenizer) {
  Atoms atoms;
  while (!text.empty()) {
    const auto [kind, length] = FirstAtom(text, tokenizer);
    atoms.push_back({kind, std::string(text.substr(0, length))});
    text.remove_prefix(atoms.back().text.size());
  }
  return atoms;
}

std::string JoinAtoms(AtomSpan atoms) {
  std::string text;
  for (const Atom& atom : atoms) text += atom.text;
  return text;
}

size_t CommonPrefix(AtomSpan a, AtomSpan b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

size_t CommonSuffix(AtomSpan a, AtomSpan b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

AtomSpan TrimStart(AtomSpan atoms) { return !atoms.empty() && atoms.front().kind == kSpace ? atoms.subspan(1) : atoms; }

AtomSpan TrimEnd(AtomSpan atoms) {
  return !atoms.empty() && atoms.back().kind == kSpace ? atoms.first(atoms.size() - 1) : atoms;
}

size_t EndOfLast(Atom::Kind kind, AtomSpan atoms) {
  return atoms.rend() - std::find_if(atoms.rbegin(), atoms.rend(), [&](const Atom& atom) { return atom.kind == kind; });
}

}  // namespace caravan::text
