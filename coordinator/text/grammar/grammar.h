// A grammar over bytes and control tokens.
#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "base/inference/types.h"
#include "coordinator/text/grammar/lexeme.h"

namespace caravan::text::grammar {

// Lists and sets nest at most this deep in one output, so that a client can put the value into its next request
// without exceeding kMaxJsonDepth.
inline constexpr int kMaxNesting = 48;

// A set has at most this many members whose names are not declared.
inline constexpr int kMaxOtherMembers = 4096;

// A symbol is a byte, or kFirstControl plus the id of a control token.
using Symbol = int;
inline constexpr Symbol kFirstControl = 256;

using RuleId = int;

struct Rule {
  enum class Kind {
    kText,      // `lexeme`
    kControl,   // one of `tokens`
    kFree,      // any run of bytes, and of control tokens other than `tokens`
    kSequence,  // all of `parts`
    kChoice,    // one of `parts`
    kList,      // `parts` in order, of which the last repeats
    kSet,       // `parts` in any order, each at most once, and `others`
  };

  // An undeclared member of a set. It begins with a name that is not `reserved` and that the set has not had yet.
  struct Other {
    RuleId name;  // a kText rule in which each string has only one spelling
    RuleId value;
    int capacity = 0;  // a lower bound on the number of different names
  };

  Kind kind;
  Lexeme lexeme;
  std::vector<TokenId> tokens;
  std::vector<RuleId> parts;

  // A list or a set has `min` to `max` items, none of them empty. `opening` comes before the first, and `separator`
  // before each other.
  int min = 0;
  int max = kUnbounded;
  RuleId opening = 0;
  RuleId separator = 0;
  std::vector<bool> required;  // for each part of a set
  std::vector<Other> others;
  std::vector<std::string> reserved;

  // Grammar::Analyze sets these. `first` and `nullable` may overestimate, but are exact for a choice of JSON values.
  std::bitset<kFirstControl + 1> first;  // the symbols that it can begin with, and one bit for all control tokens
  bool nullable = false;
  int nesting = kUnbounded;  // the least depth of lists and sets that a match needs; kUnbounded if nothing matches
};

// Rules may refer to each other in cycles, but only from within a list or a set. Thread-safe once analyzed.
class Grammar {
 public:
  static constexpr RuleId kEmpty = 0;
  static constexpr RuleId kNever = 1;

  Grammar() : rules_{{.kind = Rule::Kind::kSequence}, {.kind = Rule::Kind::kChoice}} {}

  RuleId Add(Rule rule);
  RuleId Text(Lexeme lexeme);
  RuleId Literal(std::string_view text) { return Text({Language::OfWords({std::string(text)})}); }
  RuleId Control(TokenId token);
  RuleId Free(std::vector<TokenId> but);
  RuleId Sequence(std::vector<RuleId> parts);
  RuleId Choice(std::vector<RuleId> parts);
  RuleId Optional(RuleId part) { return Choice({kEmpty, part}); }
  void AddOption(RuleId choice, RuleId part) { rules_[choice].parts.push_back(part); }

  // Call it after adding rules, and before matching.
  void Analyze();

  const Rule& operator[](RuleId id) const { return rules_[id]; }

  // Whether the rule can be matched to its end from within `depth` lists and sets.
  bool Fits(RuleId id, int depth) const { return depth + rules_[id].nesting <= kMaxNesting; }

  // An estimate of its memory.
  size_t Bytes() const;

 private:
  int Nesting(const Rule& rule) const;
  int NestingOfMembers(const Rule& set) const;
  bool UpdateBeginning(Rule& rule) const;

  std::vector<Rule> rules_;
};

}  // namespace caravan::text::grammar
