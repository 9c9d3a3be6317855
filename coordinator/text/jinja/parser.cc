#include "coordinator/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "coordinator/text/jinja/builtins.h"

namespace caravan::text::jinja {
namespace {

using Node = const Expression*;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxSyntaxDepth = 200;

class Parser {
 public:
  Parser(const std::vector<Lexeme>& lexemes, Program& program) : next_(lexemes.data()), program_(program) {}

  int line() const { return next_->line; }

  // Parses statements up to one of `end_tags`, whose name it leaves unread. Without any, it parses to the end.
  Body ParseBody(Words end_tags) {
    Body body;
    while (!At(Lexeme::kEnd)) {
      Statement statement{.line = line()};
      const Lexeme& first = *next_++;
      if (first.kind == Lexeme::kText) {
        statement.value = Literal(Value::Trusted(first.text));
      } else if (first.kind == Lexeme::kPrint) {
        statement.value = ParseTuple(&Parser::ParseExpression);
        ExpectClose();
      } else if (At(end_tags)) {
        return body;
      } else {
        ParseStatement(statement);
        ExpectClose();
      }
      body.push_back(&program_.statements.emplace_back(std::move(statement)));
    }
    if (end_tags.size() > 0) Fail("'{}' is missing", *end_tags.begin());
    return body;
  }

 private:
  using Rule = Node (Parser::*)();

  bool At(Lexeme::Kind kind) const { return next_->kind == kind; }
  bool At(Words words) const {
    return (At(Lexeme::kName) || At(Lexeme::kSymbol)) &&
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
  const std::string& Take(Lexeme::Kind kind, std::string_view description) {
    if (!At(kind)) Fail("expected {} but found '{}'", description, next_->text);
    return (next_++)->text;
  }
  const std::string& TakeName() { return Take(Lexeme::kName, "a name"); }
  void ExpectClose() { Take(Lexeme::kClose, "the end of the tag"); }

  Expression* Make(Expression::Kind kind, std::vector<Node> operands, std::string_view name = "") {
    return &program_.expressions.emplace_back(Expression{kind, std::move(operands), std::string(name)});
  }
  Node Literal(Value value) { return &program_.expressions.emplace_back(Expression{.value = std::move(value)}); }

  // Calls `element` to parse each element of a comma-separated list, and then consumes `closer`.
  void ParseCommaList(std::string_view closer, const std::function<void()>& element) {
    while (!At({closer})) {
      element();
      if (!Accept(",")) break;
    }
    Expect(closer);
  }

  // Parses a statement with its body and its end tag, and leaves the final "%}" unread.
  void ParseStatement(Statement& statement) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    const std::string& word = TakeName();
    if (word == "if") {
      ParseIf(statement);
    } else if (word == "for") {
      ParseFor(statement);
    } else if (word == "set") {
      statement.kind = Statement::kSet;
      statement.target = ParseTuple(&Parser::ParseTarget);
      statement.value = Accept("=") ? ParseTuple(&Parser::ParseExpression) : ParseCapture("endset", Accept("|"));
    } else if (word == "macro") {
      ParseMacro(statement);
    } else if (word == "filter" || word == "generation") {
      statement.value = ParseCapture("end" + word, word == "filter");
    } else if (word == "break" || word == "continue") {
      statement.kind = word == "break" ? Statement::kBreak : Statement::kContinue;
    } else {
      Fail("the statement '{}' is out of place or not supported", word);
    }
  }

  // Parses the end of the current tag, and the body that follows it.
  Body ParseBlock(Words end_tags) {
    ExpectClose();
    return ParseBody(end_tags);
  }

  void ParseIf(Statement& statement) {
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    statement.kind = Statement::kIf;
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
    statement.kind = Statement::kFor;
    statement.target = ParseTuple(&Parser::ParseTarget);
    Expect("in");
    statement.value = ParseTuple(&Parser::ParseOr);
    if (Accept("if")) statement.condition = ParseExpression();
    statement.body = ParseBlock({"endfor", "else"});
    if (Accept("else")) statement.otherwise = ParseBlock({"endfor"});
    Expect("endfor");
  }

  void ParseMacro(Statement& statement) {
    statement.kind = Statement::kMacro;
    statement.target = Make(Expression::kName, {}, TakeName());
    Expect("(");
    ParseCommaList(")", [&] {
      const std::string& name = TakeName();
      statement.parameters.emplace_back(name, Accept("=") ? ParseExpression() : Literal(Value()));
    });
    statement.body = ParseBlock({"endmacro"});
    Expect("endmacro");
  }

  // Parses a block whose output becomes a value. If `filtered` is set, a chain of filters for that value comes first.
  Node ParseCapture(std::string_view end_tag, bool filtered) {
    Expression* capture = Make(Expression::kCapture, {});
    Node value = capture;
    for (; filtered; filtered = Accept("|")) value = ParseFilter(value);
    capture->body = ParseBlock({end_tag});
    Expect(end_tag);
    return value;
  }

  Node ParseTarget() {
    if (At({"("})) return ParsePrimary();
    Node name = Make(Expression::kName, {}, TakeName());
    return Accept(".") ? Make(Expression::kAttribute, {name}, TakeName()) : name;
  }

  // Parses one element, or a tuple of them if a comma follows.
  Node ParseTuple(Rule element) {
    Node first = (this->*element)();
    if (!At({","})) return first;
    Expression* tuple = Make(Expression::kTuple, {first});
    while (Accept(",") && !At({")"}) && !At(Lexeme::kClose)) tuple->operands.push_back((this->*element)());
    return tuple;
  }

  // The rules for expressions follow, from the lowest precedence to the highest.
  Node ParseExpression() {
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    Node value = ParseOr();
    while (Accept("if")) {
      value = Make(Expression::kConditional, {value, ParseOr(), Accept("else") ? ParseExpression() : Literal(Value())});
    }
    return value;
  }

  Node ParseLeftAssociative(Expression::Kind kind, Words operators, Rule operand) {
    Node left = (this->*operand)();
    while (At(operators)) {
      const std::string& name = (next_++)->text;
      left = Make(kind, {left, (this->*operand)()}, name);
    }
    return left;
  }

  Node ParseOr() { return ParseLeftAssociative(Expression::kOr, {"or"}, &Parser::ParseAnd); }
  Node ParseAnd() { return ParseLeftAssociative(Expression::kAnd, {"and"}, &Parser::ParseNot); }

  Node ParseNot() {
    if (!Accept("not")) return ParseComparison();
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    return Make(Expression::kNot, {ParseNot()});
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
      Node link = Make(Expression::kOperator, {std::exchange(left, right), right}, name);
      if (negated) link = Make(Expression::kNot, {link});
      chain = chain == nullptr ? link : Make(Expression::kAnd, {chain, link});
    }
    return chain == nullptr ? left : chain;
  }

  Node ParseSum() { return ParseLeftAssociative(Expression::kOperator, {"+", "-"}, &Parser::ParseConcatenation); }
  Node ParseConcatenation() { return ParseLeftAssociative(Expression::kOperator, {"~"}, &Parser::ParseProduct); }
  Node ParseProduct() {
    return ParseLeftAssociative(Expression::kOperator, {"*", "/", "//", "%"}, &Parser::ParsePower);
  }
  Node ParsePower() { return ParseLeftAssociative(Expression::kOperator, {"**"}, &Parser::ParseFiltered); }

  Node ParseFiltered() {
    Node value = ParseUnary();
    while (At({"|", "is"})) value = Accept("|") ? ParseFilter(value) : ParseTest(value);
    return value;
  }

  Node ParseFilter(Node subject) {
    Expression* filter = Make(Expression::kFilter, {subject}, TakeName());
    if (Accept("(")) ParseArguments(*filter);
    return filter;
  }

  Node ParseTest(Node subject) {
    Expect("is");
    const bool negated = Accept("not");
    Expression* test = Make(Expression::kTest, {subject}, TakeName());
    if (Accept("(")) {
      ParseArguments(*test);
    } else if (At(Lexeme::kString) || At(Lexeme::kNumber) || At({"[", "{"}) ||
               (At(Lexeme::kName) && !At({"and", "or", "if", "else"}))) {
      test->operands.push_back(ParsePostfix());
    }
    return negated ? Make(Expression::kNot, {test}) : test;
  }

  void ParseArguments(Expression& call) {
    ParseCommaList(")", [&] {
      if (At(Lexeme::kName) && next_[1].kind == Lexeme::kSymbol && next_[1].text == "=") {
        const std::string& name = TakeName();
        Expect("=");
        call.keywords.emplace_back(name, ParseExpression());
      } else {
        call.operands.push_back(ParseExpression());
      }
    });
  }

  Node ParseUnary() {
    if (!At({"-", "+"})) return ParsePostfix();
    const DepthGuard guard(depth_, kMaxSyntaxDepth);
    const std::string& sign = (next_++)->text;
    return Make(Expression::kOperator, {Literal(Value::Int(0)), ParseUnary()}, sign);
  }

  Node ParsePostfix() {
    for (Node value = ParsePrimary();;) {
      if (Accept(".")) {
        value = At(Lexeme::kNumber) ? Make(Expression::kItem, {value, ParsePrimary()})
                                    : Make(Expression::kAttribute, {value}, TakeName());
      } else if (Accept("[")) {
        value = ParseSubscript(value);
      } else if (Accept("(")) {
        Expression* call = Make(Expression::kCall, {value});
        ParseArguments(*call);
        value = call;
      } else {
        return value;
      }
    }
  }

  Node ParseSubscript(Node subject) {
    const auto bound = [&] { return At({":", "]"}) ? Literal(Value::None()) : ParseExpression(); };
    Expression* subscript = Make(Expression::kItem, {subject, bound()});
    if (Accept(":")) {
      subscript->kind = Expression::kSlice;
      subscript->operands.push_back(bound());
      Accept(":");
      subscript->operands.push_back(bound());
    }
    Expect("]");
    return subscript;
  }

  Node ParsePrimary() {
    if (At(Lexeme::kNumber)) return Literal(ParseNumber((next_++)->text));
    if (At(Lexeme::kString)) {
      std::string text;
      while (At(Lexeme::kString)) text += (next_++)->text;
      return Literal(Value::Trusted(std::move(text)));
    }
    if (Accept("true") || Accept("True")) return Literal(Value::Bool(true));
    if (Accept("false") || Accept("False")) return Literal(Value::Bool(false));
    if (Accept("none") || Accept("None")) return Literal(Value::None());
    if (Accept("(")) {
      Node inner = At({")"}) ? Make(Expression::kTuple, {}) : ParseTuple(&Parser::ParseExpression);
      Expect(")");
      return inner;
    }
    if (Accept("[")) {
      Expression* list = Make(Expression::kList, {});
      ParseCommaList("]", [&] { list->operands.push_back(ParseExpression()); });
      return list;
    }
    if (Accept("{")) {
      Expression* dict = Make(Expression::kDict, {});
      ParseCommaList("}", [&] {
        dict->operands.push_back(ParseExpression());
        Expect(":");
        dict->operands.push_back(ParseExpression());
      });
      return dict;
    }
    return Make(Expression::kName, {}, Take(Lexeme::kName, "an expression"));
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

}  // namespace caravan::text::jinja
