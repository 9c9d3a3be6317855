#include <algorithm>
#include <cmath>
#include <map>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/json.h"
#include "coordinator/text/utf8.h"

namespace caravan::text::jinja {
namespace {

Value AsString(const Value& value) { return value.is(Kind::kString) ? value : Value(ToText(value)); }

Value CallStringMethod(std::string_view method, const Value& subject, const Arguments& arguments = {}) {
  const Value text = AsString(subject);
  return FindMethod(text, method)(text, arguments);
}

// Looks up a path such as "function.name" or "0" in `element`. Without a path, the result is the element itself.
Value GetPath(Value element, const Value& path) {
  if (path.is_nullish()) return element;
  const Value parts = CallStringMethod("split", path, {{Value::Trusted(".")}});
  for (const Value& part : parts.list()) {
    const Value index = ParseNumber(part.str());
    element = GetItem(element, index.is(Kind::kInt) ? index : part);
  }
  return element;
}

Value OrElse(const Value& value, const Value& fallback) { return value.defined() ? value : fallback; }

Value Default(const Value& subject, const Arguments& arguments) {
  const bool keep = arguments.Get(1, "boolean").Truthy() ? subject.Truthy() : subject.defined();
  if (keep) return subject;
  const Value* fallback = arguments.Find(0, "default_value");
  return fallback != nullptr ? *fallback : Value::Trusted("");
}

Value Length(const Value& subject, const Arguments& /*arguments*/) {
  if (subject.is(Kind::kList)) return Value::Size(subject.list().size());
  if (!subject.is(Kind::kString)) return Value::Size(Elements(subject).size());
  SpendOnBytes(subject.str().size());
  return Value::Size(CountCharacters(subject.str()));
}

Value ToNumber(const Value& subject, const Arguments& arguments, bool integer) {
  Value number = subject.is(Kind::kString) ? ParseNumber(CallStringMethod("strip", subject).str()) : subject;
  if (!number.is_number() || (integer && !(std::abs(number.number()) < 0x1p63))) {
    return OrElse(arguments.Get(0, "default"), integer ? Value::Int(0) : Value::Float(0));
  }
  if (!integer) return Value::Float(number.number());
  return Value::Int(number.is_integral() ? number.integer() : static_cast<int64_t>(number.number()));
}

Value ElementAt(const Value& subject, int64_t index) {
  return GetItem(subject.is(Kind::kList) || subject.is(Kind::kString) ? subject : Value(Elements(subject)),
                 Value::Int(index));
}

Value Reverse(const Value& subject, const Arguments& /*arguments*/) {
  return GetSlice(subject.is(Kind::kString) ? subject : Value(Elements(subject)), {}, {}, Value::Int(-1));
}

Value JoinElements(const Value& subject, const Arguments& arguments) {
  List elements = Elements(subject);
  for (Value& element : elements) element = GetPath(element, arguments.Get(1, "attribute"));
  return Join(elements, ToText(arguments.Get(0, "d")));
}

Value Indent(const Value& subject, const Arguments& arguments) {
  const Value width = OrElse(arguments.Get(0, "width"), Value::Int(4));
  const Value margin = width.is(Kind::kString) ? width : ApplyOperator("*", Value::Trusted(" "), width);
  const Value newline = Value::Trusted("\n");
  List lines = CallStringMethod("splitlines", ApplyOperator("+", subject, newline)).list();
  for (size_t i = 0; i < lines.size(); ++i) {
    const bool indented =
        i == 0 ? arguments.Get(1, "first").Truthy() : lines[i].Truthy() || arguments.Get(2, "blank").Truthy();
    if (indented) lines[i] = ApplyOperator("+", margin, lines[i]);
  }
  return Join(lines, newline.text());
}

Value Select(const Value& subject, const Arguments& arguments, bool by_attribute, bool wanted) {
  const Value path = by_attribute ? arguments.Get(0, "attribute") : Value();
  const Arguments test = arguments.After(by_attribute ? 1 : 0);
  const Arguments test_arguments = test.After(1);
  List selected;
  for (const Value& element : subject.Truthy() ? Elements(subject) : List()) {
    const Value tested = GetPath(element, path);
    const bool passes =
        test.positional.empty() ? tested.Truthy() : ApplyTest(test.positional[0].str(), tested, test_arguments);
    if (passes == wanted) selected.push_back(element);
  }
  return Value(std::move(selected), Subtype::kGenerator);
}

Value Map(const Value& subject, const Arguments& arguments) {
  // `map` can apply `map` again, and a string's elements are strings, so the depth of the value does not bound this
  // recursion.
  thread_local int depth = 0;
  const DepthGuard guard(depth, 16);
  List elements = subject.Truthy() ? Elements(subject) : List();
  for (Value& element : elements) {
    element = arguments.positional.empty()
                  ? OrElse(GetPath(element, arguments.Keyword("attribute")), arguments.Keyword("default"))
                  : ApplyFilter(arguments.positional[0].str(), element, arguments.After(1));
  }
  return Value(std::move(elements), Subtype::kGenerator);
}

Value SortKey(const Value& element, const Value& path, const Value& case_sensitive) {
  const Value key = GetPath(element, path);
  return key.is(Kind::kString) && !case_sensitive.Truthy() ? CallStringMethod("lower", key) : key;
}

List Sorted(const List& elements, const Value& path, const Value& case_sensitive, bool reverse) {
  const auto before = [&](const Value& a, const Value& b) { return reverse ? Less(b, a) : Less(a, b); };
  std::multimap<Value, Value, decltype(before)> ordered(before);
  for (const Value& element : elements) ordered.emplace(SortKey(element, path, case_sensitive), element);
  List sorted;
  for (const auto& entry : ordered) sorted.push_back(entry.second);
  return sorted;
}

Value Sort(const Value& subject, const Arguments& arguments) {
  return Value(Sorted(Elements(subject), arguments.Get(2, "attribute"), arguments.Get(1, "case_sensitive"),
                      arguments.Get(0, "reverse").Truthy()));
}

Value SortDict(const Value& subject, const Arguments& arguments) {
  const Value column = Value::Int(arguments.Get(1, "by") == Value::Trusted("value") ? 1 : 0);
  return Value(
      Sorted(Items(subject.dict()), column, arguments.Get(0, "case_sensitive"), arguments.Get(2, "reverse").Truthy()));
}

Value MinOrMax(const Value& subject, const Arguments& arguments, bool largest) {
  return ElementAt(
      Value(Sorted(Elements(subject), arguments.Get(1, "attribute"), arguments.Get(0, "case_sensitive"), largest)), 0);
}

Value Unique(const Value& subject, const Arguments& arguments) {
  Dict seen;
  List unique;
  for (const Value& element : Elements(subject)) {
    const Value key = SortKey(element, arguments.Get(1, "attribute"), arguments.Get(0, "case_sensitive"));
    if (Find(seen, key) != nullptr) continue;
    seen.emplace_back(key, Value());
    unique.push_back(element);
  }
  return Value(std::move(unique), Subtype::kGenerator);
}

Value Escape(const Value& subject, const Arguments& /*arguments*/) { return EscapeHtml(subject); }

Value Replace(const Value& subject, const Arguments& arguments) {
  return CallStringMethod(
      "replace", subject,
      {{AsString(arguments.Get(0, "old")), AsString(arguments.Get(1, "new")), arguments.Get(2, "count")}});
}

// Unlike the method of the same name, the filter begins a word only after whitespace, a hyphen or an opening bracket.
Value Title(const Value& subject, const Arguments& /*arguments*/) {
  List characters = Elements(AsString(subject));
  bool in_word = false;
  for (Value& character : characters) {
    character = CallStringMethod(in_word ? "lower" : "upper", character);
    in_word = !IsSpace(FirstCodePoint(character.str())) && character.str().find_first_of("-({[<") == std::string::npos;
  }
  return Join(characters, {});
}

constexpr std::pair<std::string_view, Method> kFilters[] = {
    {"abs",
     [](const Value& s, const Arguments&) { return ApplyOperator(s.number() < 0 ? "-" : "+", Value::Int(0), s); }},
    {"capitalize", [](const Value& s, const Arguments&) { return CallStringMethod("capitalize", s); }},
    {"count", Length},
    {"d", Default},
    {"default", Default},
    {"dictsort", SortDict},
    {"e", Escape},
    {"escape", Escape},
    {"first", [](const Value& s, const Arguments&) { return ElementAt(s, 0); }},
    {"float", [](const Value& s, const Arguments& a) { return ToNumber(s, a, false); }},
    {"from_json", FromJsonFilter},
    {"indent", Indent},
    {"int", [](const Value& s, const Arguments& a) { return ToNumber(s, a, true); }},
    {"items", [](const Value& s,
                 const Arguments&) { return Value(s.defined() ? Items(s.dict()) : List(), Subtype::kGenerator); }},
    {"join", JoinElements},
    {"last", [](const Value& s, const Arguments&) { return ElementAt(s, -1); }},
    {"length", Length},
    {"list", [](const Value& s, const Arguments&) { return Value(Elements(s)); }},
    {"lower", [](const Value& s, const Arguments&) { return CallStringMethod("lower", s); }},
    {"map", Map},
    {"max", [](const Value& s, const Arguments& a) { return MinOrMax(s, a, true); }},
    {"min", [](const Value& s, const Arguments& a) { return MinOrMax(s, a, false); }},
    {"reject", [](const Value& s, const Arguments& a) { return Select(s, a, false, false); }},
    {"rejectattr", [](const Value& s, const Arguments& a) { return Select(s, a, true, false); }},
    {"replace", Replace},
    {"reverse", Reverse},
    {"safe", [](const Value& s, const Arguments&) { return Value(ToText(s), Subtype::kMarkup); }},
    {"select", [](const Value& s, const Arguments& a) { return Select(s, a, false, true); }},
    {"selectattr", [](const Value& s, const Arguments& a) { return Select(s, a, true, true); }},
    {"sort", Sort},
    {"string", [](const Value& s, const Arguments&) { return AsString(s); }},
    {"title", Title},
    {"tojson", ToJsonFilter},
    {"trim", [](const Value& s, const Arguments& a) { return CallStringMethod("strip", s, a); }},
    {"unique", Unique},
    {"upper", [](const Value& s, const Arguments&) { return CallStringMethod("upper", s); }},
};

}  // namespace

Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments) {
  for (const auto& [known, filter] : kFilters) {
    if (known == name) return filter(subject, arguments);
  }
  Fail("the filter '{}' is not supported", name);
}

}  // namespace caravan::text::jinja
