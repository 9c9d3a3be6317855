// Jinja's tests, such as `x is defined`.
#include "coordinator/text/jinja/builtins.h"

namespace caravan::text::jinja {
namespace {

constexpr std::pair<std::string_view, Kind> kKindTests[] = {
    {"undefined", Kind::kUndefined}, {"none", Kind::kNone},     {"boolean", Kind::kBool}, {"integer", Kind::kInt},
    {"float", Kind::kFloat},         {"string", Kind::kString}, {"mapping", Kind::kDict}, {"callable", Kind::kFunction},
};

// A comparison may be called by its name or by its operator.
constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
    {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
    {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"},
};

}  // namespace

bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments) {
  if (name == "defined") return subject.defined();
  for (const auto& [known, kind] : kKindTests) {
    if (known == name) return subject.is(kind);
  }
  if (name == "number") return subject.is_number();
  if (name == "true" || name == "false") return subject.is(Kind::kBool) && subject.Truthy() == (name == "true");
  if (name == "sequence" && subject.is(Subtype::kGenerator)) return false;
  if (name == "sequence" || name == "iterable") {
    return subject.is(Kind::kString) || subject.is(Kind::kList) || subject.is(Kind::kDict) || !subject.defined();
  }
  if (name == "even" || name == "odd")
    return ApplyOperator("%", subject, Value::Int(2)) == Value::Int(name == "odd" ? 1 : 0);

  const Value other = arguments.Get(0, "other");
  if (name == "divisibleby") return !ApplyOperator("%", subject, other).Truthy();
  if (name == "sameas") return subject.kind() == other.kind() && subject == other;
  for (const auto& [known, symbol] : kComparisons) {
    if (name == known || name == symbol) return ApplyOperator(symbol, subject, other).Truthy();
  }
  Fail("the test '{}' is not supported", name);
}

}  // namespace caravan::text::jinja
