#include "coordinator/text/grammar/regex_syntax.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "coordinator/text/utf8.h"

namespace caravan::text::grammar {
namespace {

using enum Regex::Kind;

constexpr int kMaxGroupDepth = 64;
constexpr size_t kStepsPerRange = 8;

Characters Union(Characters ranges, const Characters& more) {
  ranges.insert(ranges.end(), more.begin(), more.end());
  std::sort(ranges.begin(), ranges.end());
  Characters joined;
  for (const auto& range : ranges) {
    if (joined.empty() || range.first > joined.back().second + 1) joined.push_back(range);
    joined.back().second = std::max(joined.back().second, range.second);
  }
  return joined;
}

Characters Complement(const Characters& ranges) {
  Characters others;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) others.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCharacter) others.emplace_back(next, kLastCharacter);
  return others;
}

// Returns the characters of a Unicode general category such as "Lu" or "N", and none for another name.
Characters Categories(std::initializer_list<std::string_view> names) {
  static const auto categories = [] {
    const auto category = [](char32_t character) { return utf8proc_category(static_cast<int32_t>(character)); };
    std::map<std::string_view, Characters> found;
    for (char32_t first = 0, last = 0; first <= kLastCharacter; first = ++last) {
      const utf8proc_category_t current = category(first);
      while (last < kLastCharacter && category(last + 1) == current) ++last;
      found[utf8proc_category_string(static_cast<int32_t>(first))].emplace_back(first, last);
    }
    return found;
  }();
  Characters ranges;
  for (const auto& [category, members] : categories) {
    for (const std::string_view name : names) {
      if (!name.empty() && category.starts_with(name)) ranges = Union(std::move(ranges), members);
    }
  }
  return ranges;
}

// Returns the characters that \d, \w or \s matches in every regex dialect, or if `widest`, in any of them.
Characters Shorthand(char letter, bool widest) {
  if (letter == 'd') return widest ? Categories({"Nd", "Cn"}) : Characters{{'0', '9'}};
  if (letter == 'w') {
    if (!widest) return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const Characters words =
        Union(Categories({"L", "M", "N", "Pc", "Cn"}), {{0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F189}});
    return words;
  }
  const Characters spaces = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                             {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  return widest ? Union(spaces, {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}}) : spaces;
}

Characters One(char32_t character) { return {{character, character}}; }
bool IsOne(const Characters& set) { return set.size() == 1 && set[0].first == set[0].second; }

// `negated` says that the part being parsed lies inside a negation.
class Parser {
 public:
  Parser(std::string_view pattern, StepBudget& budget) : rest_(pattern), budget_(budget) {}

  StatusOr<Regex> Parse() {
    ASSIGN_OR_RETURN(Regex regex, Choice(0, false));
    if (!rest_.empty()) return Invalid("a ')' closes nothing");
    return regex;
  }

 private:
  bool Take(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  char32_t TakeCharacter() {
    const char32_t character = FirstCodePoint(rest_);
    rest_.remove_prefix(Utf8Length(rest_[0]));
    return character;
  }

  // Parses a number, which has exactly `digits` digits if that is given.
  std::optional<uint32_t> TakeNumber(int base, size_t digits = std::string_view::npos) {
    const std::string_view text = rest_.substr(0, digits);
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    const auto size = static_cast<size_t>(end - text.data());
    if (error != std::errc() || (digits != std::string_view::npos && size != digits)) return std::nullopt;
    rest_.remove_prefix(size);
    return number;
  }

  StatusOr<Regex> Choice(int depth, bool negated) {
    if (depth > kMaxGroupDepth) return Invalid("groups are nested over {} deep", kMaxGroupDepth);
    Regex choice = {.kind = kChoice};
    do {
      Regex& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        ASSIGN_OR_RETURN(Regex atom, Atom(depth, negated));
        if (const auto counts = TakeCounts()) {
          if (counts->first > counts->second) return Invalid("a repeat's bounds are out of order");
          Take("?");
          Regex repeat = {.kind = kRepeat, .min = counts->first, .max = counts->second};
          repeat.parts.push_back(std::move(atom));
          atom = std::move(repeat);
        }
        sequence.parts.push_back(std::move(atom));
      }
    } while (Take("|"));
    return choice.parts.size() == 1 ? std::move(choice.parts[0]) : std::move(choice);
  }

  std::optional<std::pair<int, int>> TakeCounts() {
    if (Take("*")) return std::pair(0, kUnbounded);
    if (Take("+")) return std::pair(1, kUnbounded);
    if (Take("?")) return std::pair(0, 1);
    const std::string_view before = rest_;
    if (const std::optional<uint32_t> min = Take("{") ? TakeNumber(10) : std::nullopt) {
      const uint32_t max = Take(",") ? TakeNumber(10).value_or(kUnbounded) : *min;
      if (Take("}"))
        return std::pair<int, int>(std::min<uint32_t>(*min, kUnbounded), std::min<uint32_t>(max, kUnbounded));
    }
    rest_ = before;
    return std::nullopt;
  }

  StatusOr<Regex> Atom(int depth, bool negated) {
    if (Take("^") || Take("\\A")) return Regex{.kind = kBegin};
    if (Take("$") || Take("\\z") || Take("\\Z")) return Regex{.kind = kEnd};
    if (Take("(")) return Group(depth + 1, negated);
    if (rest_.starts_with("{,") || TakeCounts()) return Invalid("a repeat is misplaced, or has no lower bound");
    Regex atom = {.kind = kCharacters};
    if (Take(".")) {
      atom.characters = Complement(negated ? One('\n') : Characters{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    } else {
      ASSIGN_OR_RETURN(atom.characters, Take("[") ? Class(negated) : Single(negated));
    }
    return atom;
  }

  StatusOr<Regex> Group(int depth, bool negated) {
    Regex group = {.kind = Take("?=") ? kAhead : Take("?!") ? kNotAhead : kSequence};
    if (group.kind == kSequence && !Take("?:")) {
      if (Take("?<=") || Take("?<!")) return Invalid("looking behind is not supported");
      if (Take("?<") || Take("?P<")) {
        while (!rest_.empty() && !Take(">")) TakeCharacter();
      } else if (Take("?")) {
        return Invalid("flags and other groups that begin with '(?' are not supported");
      }
    }
    ASSIGN_OR_RETURN(group.parts.emplace_back(), Choice(depth, negated != (group.kind == kNotAhead)));
    if (!Take(")")) return Invalid("a '(' is not closed");
    return group;
  }

  StatusOr<Characters> Class(bool negated) {
    const bool inverse = Take("^");
    Characters ranges;
    do {
      if (rest_.empty()) return Invalid("a '[' is not closed");
      if (rest_.starts_with(']') || rest_.starts_with("[:"))
        return Invalid("empty and POSIX classes are not supported");
      ASSIGN_OR_RETURN(Characters item, Single(negated != inverse));
      if (IsOne(item) && rest_.size() > 1 && !rest_.starts_with("-]") && Take("-")) {
        ASSIGN_OR_RETURN(const Characters last, Single(negated != inverse));
        if (!IsOne(last) || last[0].first < item[0].first) return Invalid("a range of characters is out of order");
        item[0].second = last[0].first;
      }
      ranges.insert(ranges.end(), item.begin(), item.end());
    } while (!Take("]"));
    ranges = Union(std::move(ranges), {});
    return inverse ? Complement(ranges) : ranges;
  }

  // Parses one character or escape.
  StatusOr<Characters> Single(bool negated) {
    ASSIGN_OR_RETURN(Characters set, Take("\\") ? Escape(negated) : One(TakeCharacter()));
    if (!budget_.Spend(kStepsPerRange * set.size())) return Invalid("its classes of characters take too long to build");
    return set;
  }

  StatusOr<Characters> Escape(bool negated) {
    if (rest_.empty()) return Invalid("it ends with a backslash");
    const char32_t character = TakeCharacter();
    if (character >= 0x80 || std::isalnum(static_cast<int>(character)) == 0) return One(character);
    const auto letter = static_cast<char>(character);
    const auto lower = static_cast<char>(std::tolower(letter));
    if (lower == 'd' || lower == 'w' || lower == 's') {
      return letter == lower ? Shorthand(lower, negated) : Complement(Shorthand(lower, !negated));
    }
    if (lower == 'p' && Take("{")) {
      const std::string_view name = rest_.substr(0, rest_.find('}'));
      const Characters set = Categories({name});
      if (set.empty() || !Take(name) || !Take("}")) return Invalid("the property '{:.32}' is not supported", name);
      return letter == lower ? set : Complement(set);
    }
    if (const size_t at = std::string_view("tnvfr").find(letter); at != std::string_view::npos) return One('\t' + at);
    if (letter == '0' && (rest_.empty() || rest_[0] < '0' || rest_[0] > '9')) return One(0);
    const std::optional<uint32_t> code = letter == 'x' ? TakeNumber(16, 2) : letter == 'u' ? TakeCode() : std::nullopt;
    if (!code || *code > kLastCharacter) return Invalid("the escape '\\{}' is not supported", letter);
    return One(*code);
  }

  // Parses what follows \u.
  std::optional<uint32_t> TakeCode() {
    if (Take("{")) {
      const std::optional<uint32_t> code = TakeNumber(16);
      return Take("}") ? code : std::nullopt;
    }
    const std::optional<uint32_t> code = TakeNumber(16, 4);
    if (!code || *code >> 11 != 0xD800 >> 11) return code;
    const uint32_t low = Take("\\u") ? TakeNumber(16, 4).value_or(0) : 0;
    if (*code >= 0xDC00 || low >> 10 != 0xDC00 >> 10) return std::nullopt;
    return FromSurrogates(*code, low);
  }

  std::string_view rest_;
  StepBudget& budget_;
};

}  // namespace

StatusOr<Regex> ParseRegex(std::string_view pattern, StepBudget& budget) { return Parser(pattern, budget).Parse(); }

}  // namespace caravan::text::grammar
