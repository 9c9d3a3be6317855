// A template's values, which behave as Python's do.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "coordinator/text/jinja/failure.h"
#include "coordinator/text/marked_text.h"

namespace caravan::jinja {

class Value;
struct Arguments;

using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // in order of insertion
using Function = std::function<Value(const Arguments&)>;

enum class Kind { kUndefined, kNone, kBool, kInt, kFloat, kString, kList, kDict, kNamespace, kFunction };

// Cheap to copy. Only a namespace can change, and the interpreter owns those, so values never own each other in a
// cycle.
class Value {
 public:
  Value() = default;
  explicit Value(MarkedText text);
  explicit Value(List list, bool tuple = false);
  explicit Value(Dict dict);
  explicit Value(Function function);

  // `name` is for messages, and must outlive the value.
  static Value Undefined(std::string_view name) { return Holding(name); }
  static Value None() { return Holding(nullptr); }
  static Value Bool(bool value) { return Holding(value); }
  static Value Int(int64_t value) { return Holding(value); }
  static Value Size(size_t value) { return Int(static_cast<int64_t>(value)); }
  static Value Float(double value) { return Holding(value); }
  static Value Trusted(std::string text) { return Value(MarkedText::Trusted(std::move(text))); }
  static Value Namespace(Dict* members) { return Holding(members); }

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind other) const { return kind() == other; }
  bool defined() const { return !is(Kind::kUndefined); }
  bool is_nullish() const { return !defined() || is(Kind::kNone); }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_tuple() const { return tuple_; }

  // Each accessor fails for a value of another kind.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  const std::string& str() const { return text().str(); }
  const List& list() const;
  const Dict& dict() const;
  Dict& members() const;
  const Function& function() const;

  [[noreturn]] void FailAsNot(std::string_view wanted) const;

  bool Truthy() const;
  bool operator==(const Value& other) const;

 private:
  template <class T>
  static Value Holding(T data) {
    Value value;
    value.data_.emplace<T>(data);
    return value;
  }

  void Enclose(const Value& element);

  // The alternatives are in the order of Kind.
  std::variant<std::string_view, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Dict*, std::shared_ptr<const Function>>
      data_;
  int depth_ = 0;  // bounded, since comparing, printing and destroying recurse
  bool tuple_ = false;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> keywords;

  // Returns the argument at this position or with this name, or undefined if there is none.
  Value Get(size_t position, std::string_view name) const;
  Value Keyword(std::string_view name) const { return Get(positional.size(), name); }

  // Returns these arguments without the first `count` positional ones.
  Arguments After(size_t count) const;
};

// Find returns null if the dict lacks the key.
const Value* Find(const Dict& dict, const Value& key);
const Value* Find(const Dict& dict, std::string_view key);
void Assign(Dict& dict, const Value& key, Value value);

// Appends `more`, and fails if that exceeds the step budget or the limit on a string's size.
void Append(MarkedText& text, const MarkedText& more);

// Both convert a value to text as Python's str() does.
void Print(const Value& value, MarkedText& out);
MarkedText ToText(const Value& value);

// Returns what a loop visits: a list's elements, a dict's keys or a string's characters.
List Elements(const Value& value);

// Returns a dict's (key, value) tuples.
List Items(const Dict& dict);

}  // namespace caravan::jinja
