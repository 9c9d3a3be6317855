#include "coordinator/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "coordinator/text/jinja/builtins.h"

namespace caravan::jinja {
namespace {

using Node = const Expression*;
using Form = Expression::Kind;
using Lexed = Lexeme::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxSyntaxDepth = 200;

class Parser {
 public:
  Parser(const std::vector<Lexeme>& lexemes, Program& program) : next_(lexemes.data()), program_(program) {}

  int line() const { return next_->line; }

  // Stops before the word of a statement that is one of `enders`, or at the end if there are none.
  Body ParseBody(Words enders) {
    Body body;
    while (!At(Lexed::kEnd)) {
      Statement statement{.line = line()};
      const Lexeme& first = *next_++;
      if (first.kind == Lexed::kText) {
        statement.value = Literal(Value::Literal(first.text));
      } else if (first.kind == Lexed::kPrint) {
        statement.value = ParseTuple(&Parser::ParseExpression);
        ExpectClose();
      } else if (At(enders)) {
        return body;
      } else {
        ParseStatement(statement);
        ExpectClose();
      }
      body.push_back(&program_.statements.emplace_back(std::move(statement)));
    }
    if (enders.size() > 0) Fail("'{}' is missing", *enders.begin());
    return body;
  }

 private:
  using Rule = Node (Parser::*)();

  bool At(Lexed kind) const { return next_->kind == kind; }
  bool At(Words words) const {
    return (At(Lexed::kName) || At(Lexed::kSymbol)) &&
           std::find(words.begin(), words.end(), next_->text) != words.end();
  }
  bool Accept(std::string_view word) {
    if (!At({word})) return false;
    ++next_;
    return true;
  }
  void Expect(std::string_view word) {
    if (!Accept(word)) Fail("expected '{}' but found '{}'", word, next_->text);
  }
  const std::string& Take(Lexed kind, std::string_view description) {
    if (!At(kind)) Fail("expected {} but found '{}'", description, next_->text);
    return (next_++)->text;
  }
  const std::string& TakeName() { return Take(Lexed::kName, "a name"); }
  void ExpectClose() { Take(Lexed::kClose, "the end of the tag"); }

  Expression* Make(Form form, std::vector<Node> operands, std::string_view name = "") {
    return &program_.expressions.emplace_back(Expression{form, std::move(operands), std::string(name)});
  }
  Node Literal(Value value) { return &program_.expressions.emplace_back(Expression{.value = std::move(value)}); }

  // Calls `element` for each of a list's elements, and takes `closer`.
  void ParseCommaList(std::string_view closer, const std::function<void()>& element) {
    while (!At({closer})) {
      element();
      if (!Accept(",")) break;
    }
    Expect(closer);
  }

  // Each statement is read up to its last "%}".
  void ParseStatement(Statement& statement) {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    const std::string& word = TakeName();
    if (word == "if") {
      ParseIf(statement);
    } else if (word == "for") {
      ParseFor(statement);
    } else if (word == "set") {
      statement.kind = Statement::Kind::kSet;
      statement.target = ParseTuple(&Parser::ParseTarget);
      statement.value = Accept("=") ? ParseTuple(&Parser::ParseExpression) : ParseCapture("endset", Accept("|"));
    } else if (word == "macro") {
      ParseMacro(statement);
    } else if (word == "filter" || word == "generation") {
      statement.value = ParseCapture("end" + word, word == "filter");
    } else if (word == "break" || word == "continue") {
      statement.kind = word == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else {
      Fail("the statement '{}' is out of place or not supported", word);
    }
  }

  Body ParseBlock(Words enders) {
    ExpectClose();
    return ParseBody(enders);
  }

  void ParseIf(Statement& statement) {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    statement.kind = Statement::Kind::kIf;
    statement.value = ParseExpression();
    statement.body = ParseBlock({"endif", "elif", "else"});
    if (Accept("elif")) {
      Statement& alternative = program_.statements.emplace_back(Statement{.line = line()});
      statement.otherwise = {&alternative};
      return ParseIf(alternative);
    }
    if (Accept("else")) statement.otherwise = ParseBlock({"endif"});
    Expect("endif");
  }

  void ParseFor(Statement& statement) {
    statement.kind = Statement::Kind::kFor;
    statement.target = ParseTuple(&Parser::ParseTarget);
    Expect("in");
    statement.value = ParseTuple(&Parser::ParseOr);
    if (Accept("if")) statement.condition = ParseExpression();
    statement.body = ParseBlock({"endfor", "else"});
    if (Accept("else")) statement.otherwise = ParseBlock({"endfor"});
    Expect("endfor");
  }

  void ParseMacro(Statement& statement) {
    statement.kind = Statement::Kind::kMacro;
    statement.target = Make(Form::kName, {}, TakeName());
    Expect("(");
    ParseCommaList(")", [&] {
      const std::string& name = TakeName();
      statement.parameters.emplace_back(name, Accept("=") ? ParseExpression() : Literal(Value()));
    });
    statement.body = ParseBlock({"endmacro"});
    Expect("endmacro");
  }

  Node ParseCapture(std::string_view ender, bool filtered) {
    Expression* capture = Make(Form::kCapture, {});
    Node value = capture;
    for (; filtered; filtered = Accept("|")) value = ParseFilter(value);
    capture->body = ParseBlock({ender});
    Expect(ender);
    return value;
  }

  Node ParseTarget() {
    if (At({"("})) return ParsePrimary();
    Node name = Make(Form::kName, {}, TakeName());
    return Accept(".") ? Make(Form::kAttribute, {name}, TakeName()) : name;
  }

  // One element, or a tuple of them if there is a comma.
  Node ParseTuple(Rule element) {
    Node first = (this->*element)();
    if (!At({","})) return first;
    Expression* tuple = Make(Form::kTuple, {first});
    while (Accept(",") && !At({")"}) && !At(Lexed::kClose)) tuple->operands.push_back((this->*element)());
    return tuple;
  }

  // Expressions, from the loosest binding to the tightest.
  Node ParseExpression() {
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    Node value = ParseOr();
    while (Accept("if")) {
      value = Make(Form::kConditional, {value, ParseOr(), Accept("else") ? ParseExpression() : Literal(Value())});
    }
    return value;
  }

  Node ParseChain(Form form, Words operators, Rule operand) {
    Node left = (this->*operand)();
    while (At(operators)) {
      const std::string& name = (next_++)->text;
      left = Make(form, {left, (this->*operand)()}, name);
    }
    return left;
  }

  Node ParseOr() { return ParseChain(Form::kOr, {"or"}, &Parser::ParseAnd); }
  Node ParseAnd() { return ParseChain(Form::kAnd, {"and"}, &Parser::ParseNot); }

  Node ParseNot() {
    if (!Accept("not")) return ParseComparison();
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    return Make(Form::kNot, {ParseNot()});
  }

  // a < b < c means a < b and b < c.
  Node ParseComparison() {
    Node left = ParseSum();
    Node chain = nullptr;
    while (At({"==", "!=", "<", "<=", ">", ">=", "in", "not"})) {
      const bool negated = Accept("not");
      const std::string& name = next_->text;
      Expect(negated ? "in" : name);
      Node right = ParseSum();
      Node link = Make(Form::kOperator, {std::exchange(left, right), right}, name);
      if (negated) link = Make(Form::kNot, {link});
      chain = chain == nullptr ? link : Make(Form::kAnd, {chain, link});
    }
    return chain == nullptr ? left : chain;
  }

  Node ParseSum() { return ParseChain(Form::kOperator, {"+", "-"}, &Parser::ParseConcatenation); }
  Node ParseConcatenation() { return ParseChain(Form::kOperator, {"~"}, &Parser::ParseProduct); }
  Node ParseProduct() { return ParseChain(Form::kOperator, {"*", "/", "//", "%"}, &Parser::ParsePower); }
  Node ParsePower() { return ParseChain(Form::kOperator, {"**"}, &Parser::ParseFiltered); }

  Node ParseFiltered() {
    Node value = ParseSigned();
    while (At({"|", "is"})) value = Accept("|") ? ParseFilter(value) : ParseTest(value);
    return value;
  }

  Node ParseFilter(Node subject) {
    Expression* filter = Make(Form::kFilter, {subject}, TakeName());
    if (Accept("(")) ParseArguments(*filter);
    return filter;
  }

  Node ParseTest(Node subject) {
    Expect("is");
    const bool negated = Accept("not");
    Expression* test = Make(Form::kTest, {subject}, TakeName());
    if (Accept("(")) {
      ParseArguments(*test);
    } else if (At(Lexed::kString) || At(Lexed::kNumber) || At({"[", "{"}) ||
               (At(Lexed::kName) && !At({"and", "or", "if", "else"}))) {
      test->operands.push_back(ParsePostfix());
    }
    return negated ? Make(Form::kNot, {test}) : test;
  }

  void ParseArguments(Expression& call) {
    ParseCommaList(")", [&] {
      if (At(Lexed::kName) && next_[1].kind == Lexed::kSymbol && next_[1].text == "=") {
        const std::string& name = TakeName();
        Expect("=");
        call.keywords.emplace_back(name, ParseExpression());
      } else {
        call.operands.push_back(ParseExpression());
      }
    });
  }

  Node ParseSigned() {
    if (!At({"-", "+"})) return ParsePostfix();
    const Nesting nesting(depth_, kMaxSyntaxDepth);
    const std::string& sign = (next_++)->text;
    return Make(Form::kOperator, {Literal(Value::Int(0)), ParseSigned()}, sign);
  }

  Node ParsePostfix() {
    for (Node value = ParsePrimary();;) {
      if (Accept(".")) {
        value = At(Lexed::kNumber) ? Make(Form::kItem, {value, ParsePrimary()})
                                   : Make(Form::kAttribute, {value}, TakeName());
      } else if (Accept("[")) {
        value = ParseSubscript(value);
      } else if (Accept("(")) {
        Expression* call = Make(Form::kCall, {value});
        ParseArguments(*call);
        value = call;
      } else {
        return value;
      }
    }
  }

  Node ParseSubscript(Node subject) {
    const auto bound = [&] { return At({":", "]"}) ? Literal(Value::None()) : ParseExpression(); };
    Expression* subscript = Make(Form::kItem, {subject, bound()});
    if (Accept(":")) {
      subscript->kind = Form::kSlice;
      subscript->operands.push_back(bound());
      Accept(":");
      subscript->operands.push_back(bound());
    }
    Expect("]");
    return subscript;
  }

  Node ParsePrimary() {
    if (At(Lexed::kNumber)) return Literal(ParseNumber((next_++)->text));
    if (At(Lexed::kString)) {
      std::string text;
      while (At(Lexed::kString)) text += (next_++)->text;
      return Literal(Value::Literal(std::move(text)));
    }
    if (Accept("true") || Accept("True")) return Literal(Value::Bool(true));
    if (Accept("false") || Accept("False")) return Literal(Value::Bool(false));
    if (Accept("none") || Accept("None")) return Literal(Value::None());
    if (Accept("(")) {
      Node inner = At({")"}) ? Make(Form::kTuple, {}) : ParseTuple(&Parser::ParseExpression);
      Expect(")");
      return inner;
    }
    if (Accept("[")) {
      Expression* list = Make(Form::kList, {});
      ParseCommaList("]", [&] { list->operands.push_back(ParseExpression()); });
      return list;
    }
    if (Accept("{")) {
      Expression* dict = Make(Form::kDict, {});
      ParseCommaList("}", [&] {
        dict->operands.push_back(ParseExpression());
        Expect(":");
        dict->operands.push_back(ParseExpression());
      });
      return dict;
    }
    return Make(Form::kName, {}, Take(Lexed::kName, "an expression"));
  }

  const Lexeme* next_;  // never passes kEnd
  Program& program_;
  int depth_ = 0;
};

}  // namespace

std::shared_ptr<const Program> ParseProgram(const std::vector<Lexeme>& lexemes) {
  auto program = std::make_shared<Program>();
  Parser parser(lexemes, *program);
  try {
    program->body = parser.ParseBody({});
  } catch (const Failure& failure) {
    Fail("line {}: {}", parser.line(), failure.what());
  }
  return program;
}

}  // namespace caravan::jinja
