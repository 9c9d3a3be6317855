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

namespace caravan::text::jinja {

class Value;
struct Arguments;

using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // in order of insertion
using Function = std::function<Value(const Arguments&)>;

enum class Kind { kUndefined, kNone, kBool, kInt, kFloat, kString, kList, kDict, kNamespace, kFunction };

// The Python types that act as a list or a string, but for a detail that changes what templates print.
enum class Subtype : uint8_t {
  kPlain,
  kTuple,      // a list that prints in parentheses and cannot change
  kGenerator,  // the list that `select`, `map` and their like return, which is true even if it is empty
  kMarkup,     // the string that `safe` returns, which HTML-escapes any other string that is added to it
};

// A value is cheap to copy, and copies share their contents, as in Python. Values never own each other in a cycle:
// the interpreter owns the namespaces, and a list or a dict always has a greater depth than its elements.
class Value {
 public:
  Value() = default;
  explicit Value(MarkedText text, Subtype subtype = Subtype::kPlain);
  explicit Value(List list, Subtype subtype = Subtype::kPlain);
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
  bool is(Subtype other) const { return subtype_ == other; }
  bool defined() const { return !is(Kind::kUndefined); }
  bool is_nullish() const { return !defined() || is(Kind::kNone); }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  Subtype subtype() const { return subtype_; }

  // Each accessor fails for a value of another kind.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  const std::string& str() const { return text().str(); }
  const List& list() const;
  const Dict& dict() const;
  Dict& members() const;
  const Function& function() const;

  // These change a list for every value that shares it. ListAppend fails if it would increase the depth of a list that
  // is an element of another value, which includes every attempt to make a cycle.
  void ListAppend(Value element) const;
  Value ListPop(size_t index) const;

  [[noreturn]] void FailAsNot(std::string_view wanted) const;

  bool Truthy() const;
  bool operator==(const Value& other) const;

 private:
  struct SharedList;

  template <class T>
  static Value Holding(T data) {
    Value value;
    value.data_.emplace<T>(data);
    return value;
  }

  SharedList& shared_list() const;

  // Records that this value becomes an element of a list or a dict, and returns the least depth of that container.
  int Nest() const;

  // The alternatives are in the order of Kind.
  std::variant<std::string_view, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<SharedList>, std::shared_ptr<const Dict>, Dict*, std::shared_ptr<const Function>>
      data_;
  int depth_ = 0;  // bounded, since comparing, printing and destroying recurse; a list's is in its SharedList
  Subtype subtype_ = Subtype::kPlain;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string_view, Value>> keywords;

  // Both look up the argument at this position or with this name. Without one, Find returns null and Get undefined.
  const Value* Find(size_t position, std::string_view name) const;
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

}  // namespace caravan::text::jinja
