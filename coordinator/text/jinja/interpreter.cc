#include "coordinator/text/jinja/interpreter.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/utf8.h"

namespace caravan::text::jinja {
namespace {

constexpr int kMaxRunDepth = 1000;

// The template, each call of a macro and each iteration of a loop have a scope of their own.
struct Scope {
  std::shared_ptr<Scope> outer;
  std::vector<std::pair<std::string_view, Value>> variables;

  void Set(std::string_view name, Value value) {
    for (auto& [known, held] : variables) {
      if (known == name) return void(held = std::move(value));
    }
    variables.emplace_back(name, std::move(value));
  }

  Value Get(std::string_view name) const {
    for (const auto& [known, value] : variables) {
      if (known == name) return value;
    }
    return outer ? outer->Get(name) : Value::Undefined(name);
  }
};

using ScopePtr = std::shared_ptr<Scope>;

ScopePtr NewScope(const ScopePtr& outer) { return std::make_shared<Scope>(Scope{outer}); }

Value MakeRange(const Arguments& arguments) {
  const List& bounds = arguments.positional;
  if (bounds.size() < 2) return Value(Range(0, arguments.Get(0, "stop").integer(), 1));
  return Value(Range(bounds[0].integer(), bounds[1].integer(), bounds.size() > 2 ? bounds[2].integer() : 1));
}

Dict MakeDict(const Arguments& arguments) {
  Dict dict;
  const Value source = arguments.Get(0, "");
  for (const Value& pair : source.is(Kind::kDict) ? Items(source.dict()) : Elements(source)) {
    Assign(dict, GetItem(pair, Value::Int(0)), GetItem(pair, Value::Int(1)));
  }
  for (const auto& [name, value] : arguments.keywords) Assign(dict, Value::Trusted(std::string(name)), value);
  return dict;
}

Value StrftimeNow(const Arguments& arguments) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  const size_t size = std::strftime(text.data(), text.size(), arguments.Get(0, "format").str().c_str(), &local);
  return Value(MarkedText::Plain(RepairUtf8({text.data(), size})));
}

// Returns the value of `loop` in the iteration over `elements[index]`.
Value LoopState(const List& elements, size_t index) {
  const size_t left = elements.size() - index;
  static const List names = [] {
    List made;
    for (const char* name :
         {"first", "last", "index0", "index", "revindex0", "revindex", "length", "previtem", "nextitem"}) {
      made.emplace_back(MarkedText::Plain(name));
    }
    return made;
  }();
  const Value values[] = {Value::Bool(index == 0),
                          Value::Bool(left == 1),
                          Value::Size(index),
                          Value::Size(index + 1),
                          Value::Size(left - 1),
                          Value::Size(left),
                          Value::Size(elements.size()),
                          index > 0 ? elements[index - 1] : Value(),
                          left > 1 ? elements[index + 1] : Value()};
  Dict state;
  state.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (values[i].defined()) state.emplace_back(names[i], values[i]);
  }
  return Value(std::move(state));
}

class Interpreter {
 public:
  int line() const { return line_; }

  MarkedText Run(const Program& program, const Dict& globals) {
    const ScopePtr scope = NewScope(nullptr);
    const auto define = [&](std::string_view name, Function function) { scope->Set(name, Value(std::move(function))); };
    define("range", MakeRange);
    define("strftime_now", StrftimeNow);
    define("dict", [](const Arguments& arguments) { return Value(MakeDict(arguments)); });
    define("namespace", [this](const Arguments& arguments) {
      return Value::Namespace(&namespaces_.emplace_back(MakeDict(arguments)));
    });
    define("raise_exception",
           [](const Arguments& arguments) -> Value { throw Failure(ToText(arguments.Get(0, "message")).str()); });
    for (const auto& [name, value] : globals) scope->Set(name.str(), value);
    return Capture(program.body, scope);
  }

 private:
  enum class Flow { kNext, kBreak, kContinue };

  MarkedText Capture(const Body& body, const ScopePtr& scope) {
    MarkedText out;
    Execute(body, scope, out);
    return out;
  }

  Flow Execute(const Body& body, const ScopePtr& scope, MarkedText& out) {
    const DepthGuard guard(depth_, kMaxRunDepth);
    for (const Statement* statement : body) {
      line_ = statement->line;
      if (const Flow flow = Execute(*statement, scope, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow Execute(const Statement& statement, const ScopePtr& scope, MarkedText& out) {
    switch (statement.kind) {
      case Statement::kPrint:
        Print(Evaluate(*statement.value, scope), out);
        break;
      case Statement::kIf:
        return Execute(Evaluate(*statement.value, scope).Truthy() ? statement.body : statement.otherwise, scope, out);
      case Statement::kFor:
        return Loop(statement, scope, out);
      case Statement::kSet:
        Bind(*statement.target, Evaluate(*statement.value, scope), scope);
        break;
      case Statement::kMacro:
        Bind(*statement.target, Macro(statement, scope), scope);
        break;
      case Statement::kBreak:
        return Flow::kBreak;
      case Statement::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow Loop(const Statement& loop, const ScopePtr& scope, MarkedText& out) {
    const auto scope_for = [&](const Value& element) {
      ScopePtr iteration = NewScope(scope);
      Bind(*loop.target, element, iteration);
      return iteration;
    };
    List elements = Elements(Evaluate(*loop.value, scope));
    if (loop.condition != nullptr) {
      std::erase_if(elements,
                    [&](const Value& element) { return !Evaluate(*loop.condition, scope_for(element)).Truthy(); });
    }
    if (elements.empty()) return Execute(loop.otherwise, NewScope(scope), out);
    for (size_t i = 0; i < elements.size(); ++i) {
      const ScopePtr iteration = scope_for(elements[i]);
      iteration->Set("loop", LoopState(elements, i));
      if (Execute(loop.body, iteration, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  void Bind(const Expression& target, const Value& value, const ScopePtr& scope) {
    if (target.kind == Expression::kName) return scope->Set(target.name, value);
    if (target.kind == Expression::kAttribute) {
      return Assign(Evaluate(*target.operands[0], scope).members(), Value::Trusted(target.name), value);
    }
    if (target.kind != Expression::kTuple) Fail("only names can be assigned to");
    const List parts = Elements(value);
    if (parts.size() != target.operands.size()) Fail("{} values for {} names", parts.size(), target.operands.size());
    for (size_t i = 0; i < parts.size(); ++i) Bind(*target.operands[i], parts[i], scope);
  }

  // The scope owns the macro, so the macro refers to it weakly, to avoid a cycle.
  Value Macro(const Statement& macro, const ScopePtr& scope) {
    return Value(Function([this, &macro, defined_in = std::weak_ptr(scope)](const Arguments& arguments) {
      const ScopePtr call = NewScope(defined_in.lock());
      if (!call->outer) Fail("the macro '{}' is called outside its scope", macro.target->name);
      for (size_t i = 0; i < macro.parameters.size(); ++i) {
        const auto& [name, fallback] = macro.parameters[i];
        const Value* given = arguments.Find(i, name);
        call->Set(name, given != nullptr ? *given : Evaluate(*fallback, call));
      }
      const int caller_line = line_;
      Value printed(Capture(macro.body, call));
      line_ = caller_line;
      return printed;
    }));
  }

  List EvaluateOperands(const Expression& expression, size_t first, const ScopePtr& scope) {
    List values;
    for (size_t i = first; i < expression.operands.size(); ++i)
      values.push_back(Evaluate(*expression.operands[i], scope));
    return values;
  }

  Value Evaluate(const Expression& expression, const ScopePtr& scope) {
    const DepthGuard guard(depth_, kMaxRunDepth);
    Spend(1);
    const auto operand = [&](size_t index) { return Evaluate(*expression.operands[index], scope); };
    switch (expression.kind) {
      case Expression::kLiteral:
        return expression.value;
      case Expression::kName:
        return scope->Get(expression.name);
      case Expression::kList:
        return Value(EvaluateOperands(expression, 0, scope));
      case Expression::kTuple:
        return Value(EvaluateOperands(expression, 0, scope), Subtype::kTuple);
      case Expression::kDict: {
        Dict dict;
        for (size_t i = 0; i < expression.operands.size(); i += 2) Assign(dict, operand(i), operand(i + 1));
        return Value(std::move(dict));
      }
      case Expression::kAnd:
      case Expression::kOr: {
        const Value left = operand(0);
        return left.Truthy() == (expression.kind == Expression::kOr) ? left : operand(1);
      }
      case Expression::kConditional:
        return operand(operand(1).Truthy() ? 0 : 2);
      case Expression::kCapture:
        return Value(Capture(expression.body, NewScope(scope)));
      default:
        return Apply(expression, operand(0), scope);
    }
  }

  // Evaluates an expression that does not short-circuit. `subject` is the value of its first operand.
  Value Apply(const Expression& expression, const Value& subject, const ScopePtr& scope) {
    Arguments arguments{EvaluateOperands(expression, 1, scope)};
    for (const auto& [name, value] : expression.keywords)
      arguments.keywords.emplace_back(name, Evaluate(*value, scope));
    const List& others = arguments.positional;
    switch (expression.kind) {
      case Expression::kAttribute:
        return GetAttribute(subject, expression.name);
      case Expression::kItem:
        return GetItem(subject, others[0]);
      case Expression::kSlice:
        return GetSlice(subject, others[0], others[1], others[2]);
      case Expression::kCall:
        return subject.function()(arguments);
      case Expression::kFilter:
        return ApplyFilter(expression.name, subject, arguments);
      case Expression::kTest:
        return Value::Bool(ApplyTest(expression.name, subject, arguments));
      case Expression::kNot:
        return Value::Bool(!subject.Truthy());
      default:
        return ApplyOperator(expression.name, subject, others[0]);
    }
  }

  std::deque<Dict> namespaces_;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace

MarkedText Run(const Program& program, const Dict& globals) {
  Interpreter interpreter;
  try {
    return interpreter.Run(program, globals);
  } catch (const Failure& failure) {
    Fail("line {}: {}", interpreter.line(), failure.what());
  }
}

}  // namespace caravan::text::jinja
