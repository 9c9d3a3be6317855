// The methods of Python's strings and dicts. Each byte of a string's result keeps its trust.
#include <algorithm>
#include <cstring>
#include <span>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/utf8.h"

namespace caravan::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

size_t Search(std::string_view text, std::string_view part, size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  const size_t at = found == nullptr ? kNotFound : static_cast<const char*>(found) - text.data();
  SpendOnBytes(std::min(at, text.size()) - from);
  return at;
}

// Returns the end of the run of whitespace that begins at `at`, or of other characters if `spaces` is false.
size_t SkipRun(std::string_view text, size_t at, bool spaces) {
  const size_t start = at;
  while (at < text.size() && IsSpace(FirstCodePoint(text.substr(at))) == spaces) at += Utf8Length(text[at]);
  Spend(1 + (at - start) / 8);
  return at;
}

Value Strip(const Value& subject, const Arguments& arguments, bool left, bool right) {
  const Value set = arguments.Get(0, "chars");
  const auto stripped = [&](std::string_view character) {
    Spend(1);
    return set.is_nullish() ? IsSpace(FirstCodePoint(character)) : Search(set.str(), character, 0) != kNotFound;
  };
  const std::string_view text = subject.str();
  size_t begin = 0;
  size_t end = text.size();
  while (left && begin < end && stripped(text.substr(begin, Utf8Length(text[begin])))) begin += Utf8Length(text[begin]);
  while (right && begin < end) {
    size_t last = end - 1;
    while (IsUtf8Continuation(text[last])) --last;
    if (!stripped(text.substr(last, end - last))) break;
    end = last;
  }
  SpendOnBytes(end - begin);
  return Value(subject.text().Slice(begin, end));
}

// A negative `limit` allows any number of splits.
List SplitAt(const MarkedText& text, std::string_view separator, int64_t limit) {
  if (separator.empty()) Fail("a separator cannot be empty");
  List parts;
  size_t begin = 0;
  for (; limit != 0; limit -= limit > 0 ? 1 : 0) {
    const size_t end = Search(text.str(), separator, begin);
    if (end == kNotFound) break;
    parts.emplace_back(text.Slice(begin, end));
    begin = end + separator.size();
  }
  parts.emplace_back(text.Slice(begin, text.size()));
  return parts;
}

List SplitWords(const MarkedText& text, int64_t limit) {
  List words;
  for (size_t begin = SkipRun(text.str(), 0, true); begin < text.size();) {
    const size_t end = std::cmp_equal(words.size(), limit) ? text.size() : SkipRun(text.str(), begin, false);
    words.emplace_back(text.Slice(begin, end));
    begin = SkipRun(text.str(), end, true);
  }
  return words;
}

int64_t Limit(const Value& limit) { return limit.is_nullish() ? -1 : limit.integer(); }

Value Split(const Value& subject, const Arguments& arguments) {
  const Value separator = arguments.Get(0, "sep");
  const int64_t limit = Limit(arguments.Get(1, "maxsplit"));
  return Value(separator.is_nullish() ? SplitWords(subject.text(), limit)
                                      : SplitAt(subject.text(), separator.str(), limit));
}

Value SplitLines(const Value& subject, const Arguments& /*arguments*/) {
  const MarkedText newline = MarkedText::Plain("\n");
  List lines = SplitAt(Join(SplitAt(subject.text(), "\r\n", -1), newline).text(), "\n", -1);
  if (!lines.back().Truthy()) lines.pop_back();
  return Value(std::move(lines));
}

Value Replace(const Value& subject, const Arguments& arguments) {
  return Join(SplitAt(subject.text(), arguments.Get(0, "old").str(), Limit(arguments.Get(2, "count"))),
              arguments.Get(1, "new").text());
}

Value HasAffix(const Value& subject, const Arguments& arguments, bool prefix) {
  const Value affix = arguments.Get(0, "affix");
  const List choices = affix.is(Kind::kList) ? Elements(affix) : List{affix};
  return Value::Bool(std::any_of(choices.begin(), choices.end(), [&](const Value& choice) {
    SpendOnBytes(choice.str().size());
    return prefix ? subject.str().starts_with(choice.str()) : subject.str().ends_with(choice.str());
  }));
}

Value FindSubstring(const Value& subject, const Arguments& arguments) {
  if (arguments.positional.size() != 1) Fail("find takes one argument");
  const size_t at = Search(subject.str(), arguments.positional[0].str(), 0);
  return at == kNotFound ? Value::Int(-1) : Value::Size(CountCharacters(std::string_view(subject.str()).substr(0, at)));
}

enum class Capitals { kNone, kFirst, kEachWord, kAll };

Value ChangeCase(const Value& subject, Capitals capitals) {
  const std::string_view text = subject.str();
  Spend(text.size());
  std::string changed;
  bool in_word = false;
  for (size_t at = 0; at < text.size(); at += Utf8Length(text[at])) {
    const char32_t character = FirstCodePoint(text.substr(at));
    const bool upper = capitals == Capitals::kAll || (capitals == Capitals::kFirst && at == 0) ||
                       (capitals == Capitals::kEachWord && !in_word);
    changed += ToUtf8(upper ? ToUpper(character) : ToLower(character));
    in_word = ToUpper(character) != ToLower(character);
  }
  const bool trusted = subject.text().Trusts(0, text.size());
  return Value(trusted ? MarkedText::Trusted(std::move(changed)) : MarkedText::Plain(std::move(changed)));
}

Value Get(const Value& subject, const Arguments& arguments) {
  if (const Value* found = Find(subject.dict(), arguments.Get(0, "key"))) return *found;
  return arguments.positional.size() > 1 ? arguments.positional[1] : Value::None();
}

Value Values(const Value& subject, const Arguments& /*arguments*/) {
  List values;
  for (const auto& entry : subject.dict()) values.push_back(entry.second);
  return Value(std::move(values));
}

using NamedMethod = std::pair<std::string_view, Method>;

constexpr NamedMethod kStringMethods[] = {
    {"strip", [](const Value& s, const Arguments& a) { return Strip(s, a, true, true); }},
    {"lstrip", [](const Value& s, const Arguments& a) { return Strip(s, a, true, false); }},
    {"rstrip", [](const Value& s, const Arguments& a) { return Strip(s, a, false, true); }},
    {"split", Split},
    {"splitlines", SplitLines},
    {"replace", Replace},
    {"startswith", [](const Value& s, const Arguments& a) { return HasAffix(s, a, true); }},
    {"endswith", [](const Value& s, const Arguments& a) { return HasAffix(s, a, false); }},
    {"find", FindSubstring},
    {"join", [](const Value& s, const Arguments& a) { return Join(Elements(a.Get(0, "iterable")), s.text()); }},
    {"lower", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kNone); }},
    {"capitalize", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kFirst); }},
    {"title", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kEachWord); }},
    {"upper", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kAll); }},
};

constexpr NamedMethod kDictMethods[] = {
    {"get", Get},
    {"items", [](const Value& s, const Arguments&) { return Value(Items(s.dict())); }},
    {"keys", [](const Value& s, const Arguments&) { return Value(Elements(s)); }},
    {"values", Values},
};

}  // namespace

Method FindMethod(Kind kind, std::string_view name) {
  std::span<const NamedMethod> methods;
  if (kind == Kind::kString) methods = kStringMethods;
  if (kind == Kind::kDict) methods = kDictMethods;
  for (const auto& [known, method] : methods) {
    if (known == name) return method;
  }
  return nullptr;
}

Value Join(const List& elements, const MarkedText& separator) {
  MarkedText joined;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (i > 0) Append(joined, separator);
    Print(elements[i], joined);
  }
  return Value(std::move(joined));
}

}  // namespace caravan::jinja
