// Splits a template into lexemes, and applies Jinja's whitespace control.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace caravan::text::jinja {

struct Lexeme {
  enum Kind {
    kText,
    kPrint,      // {{
    kStatement,  // {%
    kClose,      // }} or %}
    kName,
    kString,  // with its escapes resolved
    kNumber,
    kSymbol,
    kEnd,
  };

  Kind kind = kEnd;
  std::string text;
  int line = 0;
};

// The last lexeme is kEnd.
std::vector<Lexeme> Lex(std::string_view source);

}  // namespace caravan::text::jinja
