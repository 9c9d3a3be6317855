#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/utf8.h"

namespace caravan::text::jinja {
namespace {

// Arithmetic is done in doubles, which hold every integer only up to this bound.
constexpr double kMaxExactInteger = 0x1p53;

Value Arithmetic(std::string_view name, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (name == "/" || name == "//" || name == "%")) Fail("division by zero");
  if (name == "/") return Value::Float(a / b);
  const double result = name == "+"    ? a + b
                        : name == "-"  ? a - b
                        : name == "*"  ? a * b
                        : name == "//" ? std::floor(a / b)
                        : name == "%"  ? a - b * std::floor(a / b)
                                       : std::pow(a, b);
  if (!left.is_integral() || !right.is_integral() || (name == "**" && b < 0)) return Value::Float(result);
  if (std::max({std::abs(a), std::abs(b), std::abs(result)}) >= kMaxExactInteger) Fail("an integer is too large");
  return Value::Int(static_cast<int64_t>(result));
}

Value Concatenate(const Value& left, const Value& right) {
  MarkedText text = ToText(left);
  Print(right, text);
  return Value(std::move(text));
}

Value Add(const Value& left, const Value& right) {
  if (left.is(Kind::kString)) {
    if (!right.is(Kind::kString)) right.FailAsNot("a string");
    if (!left.is(Subtype::kMarkup) && !right.is(Subtype::kMarkup)) return Concatenate(left, right);
    return Value(Concatenate(EscapeHtml(left), EscapeHtml(right)).text(), Subtype::kMarkup);
  }
  if (!left.is(Kind::kList)) return Arithmetic("+", left, right);
  List sum = left.list();
  sum.insert(sum.end(), right.list().begin(), right.list().end());
  return Value(std::move(sum), left.subtype());
}

Value Multiply(const Value& left, const Value& right) {
  if (left.is_integral() && (right.is(Kind::kString) || right.is(Kind::kList))) return Multiply(right, left);
  if (left.is(Kind::kString)) {
    MarkedText text;
    for (int64_t i = 0; i < right.integer(); ++i) Append(text, left.text());
    return Value(std::move(text));
  }
  if (!left.is(Kind::kList)) return Arithmetic("*", left, right);
  List list;
  for (int64_t i = 0; i < right.integer(); ++i) {
    Spend(1 + 4 * left.list().size());
    list.insert(list.end(), left.list().begin(), left.list().end());
  }
  return Value(std::move(list), left.subtype());
}

bool Contains(const Value& container, const Value& element) {
  if (container.is(Kind::kString)) {
    const std::string& text = container.str();
    SpendOnBytes(text.size());
    return memmem(text.data(), text.size(), element.str().data(), element.str().size()) != nullptr;
  }
  if (container.is(Kind::kDict)) return Find(container.dict(), element) != nullptr;
  if (!container.defined()) return false;
  return std::find(container.list().begin(), container.list().end(), element) != container.list().end();
}

// Returns the byte offset of each character, followed by the text's size.
std::vector<size_t> CharacterOffsets(std::string_view text) {
  SpendOnBytes(text.size() * sizeof(size_t));
  std::vector<size_t> offsets;
  for (size_t at = 0; at < text.size(); at += Utf8Length(text[at])) offsets.push_back(at);
  offsets.push_back(text.size());
  return offsets;
}

struct SliceBounds {
  int64_t start;
  int64_t stop;
  int64_t step;
};

SliceBounds Bounds(size_t count, const Value& start, const Value& stop, const Value& step) {
  const auto size = static_cast<int64_t>(count);
  const int64_t stride = step.is_nullish() ? 1 : step.integer();
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& index, bool low) {
    if (index.is_nullish()) return low ? lowest : lowest + size;
    return std::clamp(index.integer() < 0 ? index.integer() + size : index.integer(), lowest, lowest + size);
  };
  return {bound(start, stride > 0), bound(stop, stride < 0), stride};
}

const Value* FindMember(const Value& subject, std::string_view name) {
  if (subject.is(Kind::kDict)) return Find(subject.dict(), name);
  return subject.is(Kind::kNamespace) ? Find(subject.members(), name) : nullptr;
}

// Returns the method bound to its subject, or undefined if the subject has no such method.
Value BindMethod(const Value& subject, std::string_view name) {
  const Method method = FindMethod(subject, name);
  if (method == nullptr) return {};
  return Value(Function([subject, method](const Arguments& arguments) { return method(subject, arguments); }));
}

}  // namespace

Value ApplyOperator(std::string_view name, const Value& left, const Value& right) {
  if (name == "+") return Add(left, right);
  if (name == "==") return Value::Bool(left == right);
  if (name == "!=") return Value::Bool(left != right);
  if (name == "in") return Value::Bool(Contains(right, left));
  if (name == "~") return Concatenate(left, right);
  if (name == "<") return Value::Bool(Less(left, right));
  if (name == ">") return Value::Bool(Less(right, left));
  if (name == "<=") return Value::Bool(!Less(right, left));
  if (name == ">=") return Value::Bool(!Less(left, right));
  if (name == "*") return Multiply(left, right);
  return Arithmetic(name, left, right);
}

bool Less(const Value& left, const Value& right) {
  SpendOnBytes(left.is(Kind::kString) ? left.str().size() : 0);
  if (left.is(Kind::kString)) return left.str() < right.str();
  if (!left.is(Kind::kList)) return left.number() < right.number();
  return std::lexicographical_compare(left.list().begin(), left.list().end(), right.list().begin(), right.list().end(),
                                      Less);
}

Value GetAttribute(const Value& subject, std::string_view name) {
  if (!subject.defined()) subject.FailAsNot("something with attributes");
  if (Value method = BindMethod(subject, name); method.defined()) return method;
  const Value* member = FindMember(subject, name);
  return member != nullptr ? *member : Value::Undefined(name);
}

Value GetItem(const Value& subject, const Value& key) {
  if (!subject.defined()) subject.FailAsNot("something with items");
  if (key.is_integral() && (subject.is(Kind::kList) || subject.is(Kind::kString))) {
    const Value end = key.integer() == -1 ? Value::None() : Add(key, Value::Int(1));
    const List found = Elements(GetSlice(subject, key, end, Value::None()));
    return found.empty() ? Value() : found[0];
  }
  const Value* member = key.is(Kind::kString)     ? FindMember(subject, key.str())
                        : subject.is(Kind::kDict) ? Find(subject.dict(), key)
                                                  : nullptr;
  if (member != nullptr) return *member;
  // Jinja falls back to the attribute, so `schema['items']` is a dict's method where the dict has no such key.
  return key.is(Kind::kString) ? BindMethod(subject, key.str()) : Value();
}

Value GetSlice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (subject.is(Kind::kString)) {
    const std::vector<size_t> offsets = CharacterOffsets(subject.str());
    const SliceBounds bounds = Bounds(offsets.size() - 1, start, stop, step);
    if (bounds.step == 1) return Value(subject.text().Slice(offsets[bounds.start], offsets[bounds.stop]));
    return Join(GetSlice(Value(Elements(subject)), start, stop, step).list(), {});
  }
  const SliceBounds bounds = Bounds(subject.list().size(), start, stop, step);
  List slice = Range(bounds.start, bounds.stop, bounds.step);
  for (Value& element : slice) element = subject.list()[element.integer()];
  return Value(std::move(slice), subject.subtype());
}

Value ParseNumber(std::string_view text) {
  const auto parse = [&](auto& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
  };
  if (int64_t integer = 0; parse(integer)) return Value::Int(integer);
  if (double number = 0; parse(number)) return Value::Float(number);
  return {};
}

List Range(int64_t start, int64_t stop, int64_t step) {
  if (step == 0) Fail("a step cannot be zero");
  List numbers;
  for (int64_t number = start; step > 0 ? number < stop : number > stop;) {
    Spend(4);
    numbers.push_back(Value::Int(number));
    if (__builtin_add_overflow(number, step, &number)) break;
  }
  return numbers;
}

}  // namespace caravan::text::jinja
