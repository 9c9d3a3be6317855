#include "coordinator/text/jinja/lexer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "coordinator/text/jinja/failure.h"
#include "coordinator/text/utf8.h"

namespace caravan::text::jinja {
namespace {

constexpr std::string_view kSpaces = " \t\n\v\f";
constexpr size_t kNotFound = std::string_view::npos;

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> Run() {
    for (ReadText(); !rest_.empty(); ReadText()) {
      const char opener = Take(2)[1];
      if (!Accept("-")) Accept("+");
      if (opener == '#') {
        SkipComment();
      } else {
        Add(opener == '{' ? Lexeme::kPrint : Lexeme::kStatement, "");
        ReadCode(opener == '{' ? "}}" : "%}");
      }
    }
    Add(Lexeme::kEnd, "the end");
    return std::move(lexemes_);
  }

 private:
  void Add(Lexeme::Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool Accept(std::string_view text) { return rest_.starts_with(text) && !Take(text.size()).empty(); }
  void SkipSpaces() { Take(rest_.find_first_not_of(kSpaces)); }
  char Peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  void ReadText() {
    size_t tag = rest_.find('{');
    while (tag != kNotFound && Peek(tag + 1) != '{' && Peek(tag + 1) != '%' && Peek(tag + 1) != '#') {
      tag = rest_.find('{', tag + 1);
    }
    const bool begins_line = at_line_start_;
    std::string_view text = Take(tag);
    if (Peek(2) == '-') {
      text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
    } else if (!rest_.empty() && Peek(1) != '{' && Peek(2) != '+') {  // lstrip_blocks
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || begins_line) && text.find_first_not_of(kSpaces, line) == kNotFound) text = text.substr(0, line);
    }
    if (!text.empty()) Add(Lexeme::kText, text);
  }

  // Consumes `closer` if it is next, along with the whitespace that Jinja strips after it.
  bool AcceptCloser(std::string_view closer) {
    const char sign = Peek(0) == '-' || Peek(0) == '+' ? Peek(0) : '\0';
    const size_t start = sign == '\0' ? 0 : 1;
    if (!rest_.substr(start).starts_with(closer)) return false;
    Take(start + closer.size());
    if (sign == '-') SkipSpaces();
    if (sign == '\0' && closer != "}}") Accept("\n");  // trim_blocks
    return true;
  }

  void SkipComment() {
    while (!AcceptCloser("#}")) {
      if (Take(1).empty()) Fail("line {}: a comment is never closed", line_);
    }
  }

  void ReadCode(std::string_view closer) {
    int open_braces = 0;
    for (SkipSpaces(); open_braces > 0 || !AcceptCloser(closer); SkipSpaces()) {
      const char first = Peek(0);
      if (rest_.empty()) Fail("line {}: expected '{}'", line_, closer);
      if (first == '"' || first == '\'') {
        Add(Lexeme::kString, ReadString());
      } else if (absl::ascii_isdigit(first)) {
        Add(Lexeme::kNumber, ReadNumber());
      } else if (absl::ascii_isalpha(first) || first == '_') {
        size_t length = 1;
        while (absl::ascii_isalnum(Peek(length)) || Peek(length) == '_') ++length;
        Add(Lexeme::kName, Take(length));
      } else {
        open_braces += first == '{' ? 1 : first == '}' ? -1 : 0;
        const std::string_view two = rest_.substr(0, 2);
        const bool paired = two == "==" || two == "!=" || two == "<=" || two == ">=" || two == "//" || two == "**";
        Add(Lexeme::kSymbol, Take(paired ? 2 : Utf8Length(first)));
      }
    }
    Add(Lexeme::kClose, closer);
  }

  std::string_view ReadNumber() {
    size_t length = 0;
    const auto digits_after = [&](size_t skipped) {
      if (!absl::ascii_isdigit(Peek(length + skipped))) return;
      length += skipped;
      while (absl::ascii_isdigit(Peek(length))) ++length;
    };
    digits_after(0);
    if (Peek(length) == '.' && lexemes_.back().text != ".") digits_after(1);
    if (absl::ascii_tolower(Peek(length)) == 'e')
      digits_after(Peek(length + 1) == '-' || Peek(length + 1) == '+' ? 2 : 1);
    return Take(length);
  }

  std::string ReadString() {
    const int line = line_;
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.empty()) Fail("line {}: a string is never closed", line);
      text += Accept("\\") ? ReadEscape() : std::string(Take(1));
    }
    return text;
  }

  std::string ReadEscape() {
    constexpr std::string_view kLetters = "abfnrtv0\\'\"";
    constexpr std::string_view kMeanings("\a\b\f\n\r\t\v\0\\'\"", kLetters.size());
    if (const size_t index = kLetters.find(Peek(0)); index != kNotFound) {
      Take(1);
      return {kMeanings[index]};
    }
    if (Accept("\n")) return "";
    const size_t count = Accept("x") ? 2 : Accept("u") ? 4 : Accept("U") ? 8 : 0;
    if (count == 0) return "\\";
    const std::string_view digits = Take(count);
    uint32_t code_point = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code_point, 16).ptr;
    std::string character = ToUtf8(code_point);
    if (static_cast<size_t>(end - digits.data()) != count || character.empty()) {
      Fail("line {}: an escape in a string names no character", line_);
    }
    return character;
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> Lex(std::string_view source) {
  std::string text = absl::StrReplaceAll(std::string(source), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

}  // namespace caravan::text::jinja
