// The syntax tree of a parsed template.
#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/value.h"

namespace caravan::text::jinja {

struct Statement;
using Body = std::vector<const Statement*>;

struct Expression {
  enum Kind {
    kLiteral,      // value
    kName,         // name
    kList,         // operands
    kTuple,        // operands
    kDict,         // operands: key, value, key, value...
    kAttribute,    // operands[0].name
    kItem,         // operands[0][operands[1]]
    kSlice,        // operands[0][operands[1]:operands[2]:operands[3]]
    kCall,         // operands[0](the other operands, keywords)
    kFilter,       // operands[0] | name(the other operands, keywords)
    kTest,         // operands[0] is name(the other operands, keywords)
    kOperator,     // operands[0] name operands[1]
    kNot,          // not operands[0]
    kAnd,          // operands[0] and operands[1]
    kOr,           // operands[0] or operands[1]
    kConditional,  // operands[0] if operands[1] else operands[2]
    kCapture,      // what `body` prints
  };

  Kind kind = kLiteral;
  std::vector<const Expression*> operands;
  std::string name;
  std::vector<std::pair<std::string, const Expression*>> keywords;
  Value value;
  Body body;
};

struct Statement {
  enum Kind {
    kPrint,  // value
    kIf,     // if value: body, else: otherwise
    kFor,    // for target in value if condition: body, else: otherwise
    kSet,    // target = value
    kMacro,  // target(parameters): body
    kBreak,
    kContinue,
  };

  Kind kind = kPrint;
  int line = 0;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  std::vector<std::pair<std::string, const Expression*>> parameters;  // each with its default
  Body body;
  Body otherwise;
};

// A program owns all its nodes in flat arrays, so that destroying a deep tree does not recurse.
struct Program {
  Body body;
  std::deque<Statement> statements;
  std::deque<Expression> expressions;
};

}  // namespace caravan::text::jinja
