// The methods of Python's strings, lists and dicts. A byte that a method copies stays trusted or untrusted as it was.
#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/utf8.h"

namespace caravan::text::jinja {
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

bool StartsWithLineBreak(std::string_view text) {
  constexpr std::u32string_view kLineBreaks = U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029";
  return !absl::ascii_isprint(text[0]) && kLineBreaks.find(FirstCodePoint(text)) != kNotFound;
}

Value SplitLines(const Value& subject, const Arguments& arguments) {
  const bool keep_ends = arguments.Get(0, "keepends").Truthy();
  const std::string_view text = subject.str();
  Spend(text.size() / 4);
  List lines;
  for (size_t begin = 0, next = 0; begin < text.size(); begin = next) {
    size_t end = begin;
    while (end < text.size() && !StartsWithLineBreak(text.substr(end))) end += Utf8Length(text[end]);
    next = end == text.size() ? end : end + (text.substr(end, 2) == "\r\n" ? 2 : Utf8Length(text[end]));
    lines.emplace_back(subject.text().Slice(begin, keep_ends ? next : end));
  }
  return Value(std::move(lines));
}

// Returns the argument that the field `{name}` of a format string stands for. `{}` takes them in order.
const Value& FormatArgument(std::string_view name, const Arguments& arguments, size_t& next_position) {
  if (name.find_first_of(":!.[{") != kNotFound) Fail("format takes only a position or a name between braces");
  const Value position = name.empty() ? Value::Size(next_position++) : ParseNumber(name);
  const Value* argument = arguments.Find(position.is(Kind::kInt) ? position.integer() : kNotFound, name);
  if (argument == nullptr) Fail("format has no argument for '{{{:.64}}}'", name);
  return *argument;
}

Value Format(const Value& subject, const Arguments& arguments) {
  const std::string_view format = subject.str();
  MarkedText out;
  size_t next_position = 0;
  for (size_t at = 0; at < format.size();) {
    const size_t brace = std::min(format.find_first_of("{}", at), format.size());
    const bool doubled = brace + 1 < format.size() && format[brace + 1] == format[brace];
    Append(out, subject.text().Slice(at, doubled ? brace + 1 : brace));
    at = brace + 2;
    if (doubled || brace == format.size()) continue;
    const size_t close = format.find('}', brace + 1);
    if (format[brace] == '}' || close == kNotFound) Fail("a format string has a brace without its partner");
    SpendOnBytes(close - brace);
    Print(FormatArgument(format.substr(brace + 1, close - brace - 1), arguments, next_position), out);
    at = close + 1;
  }
  return Value(std::move(out));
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

Value AppendElement(const Value& subject, const Arguments& arguments) {
  if (arguments.positional.size() != 1) Fail("append takes one argument");
  subject.ListAppend(arguments.positional[0]);
  return Value::None();
}

Value PopElement(const Value& subject, const Arguments& arguments) {
  const int64_t index = arguments.positional.empty() ? -1 : arguments.positional[0].integer();
  return subject.ListPop(index < 0 ? index + std::ssize(subject.list()) : index);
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
    {"format", Format},
    {"join", [](const Value& s, const Arguments& a) { return Join(Elements(a.Get(0, "iterable")), s.text()); }},
    {"lower", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kNone); }},
    {"capitalize", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kFirst); }},
    {"title", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kEachWord); }},
    {"upper", [](const Value& s, const Arguments&) { return ChangeCase(s, Capitals::kAll); }},
};

// The sandbox of transformers forbids these, but llama.cpp's versions of the Kimi templates keep a queue with them.
constexpr NamedMethod kListMethods[] = {{"append", AppendElement}, {"pop", PopElement}};

constexpr NamedMethod kDictMethods[] = {
    {"get", Get},
    {"items", [](const Value& s, const Arguments&) { return Value(Items(s.dict())); }},
    {"keys", [](const Value& s, const Arguments&) { return Value(Elements(s)); }},
    {"values", Values},
};

}  // namespace

Method FindMethod(const Value& subject, std::string_view name) {
  std::span<const NamedMethod> methods;
  if (subject.is(Kind::kString)) methods = kStringMethods;
  if (subject.is(Kind::kList) && subject.is(Subtype::kPlain)) methods = kListMethods;
  if (subject.is(Kind::kDict)) methods = kDictMethods;
  for (const auto& [known, method] : methods) {
    if (known == name) return method;
  }
  return nullptr;
}

Value EscapeHtml(const Value& value) {
  static constexpr std::pair<const char*, const char*> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  if (value.is(Subtype::kMarkup)) return value;
  MarkedText text = ToText(value);
  for (const auto& [character, entity] : kEntities) {
    text = Join(SplitAt(text, character, -1), MarkedText::Plain(entity)).text();
  }
  return Value(std::move(text), Subtype::kMarkup);
}

Value Join(const List& elements, const MarkedText& separator) {
  MarkedText joined;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (i > 0) Append(joined, separator);
    Print(elements[i], joined);
  }
  return Value(std::move(joined));
}

}  // namespace caravan::text::jinja
