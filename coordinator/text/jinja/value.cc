#include "coordinator/text/jinja/value.h"

#include <absl/strings/ascii.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "coordinator/text/python_format.h"
#include "coordinator/text/utf8.h"

namespace caravan::text::jinja {
namespace {

constexpr int kMaxValueDepth = 200;
constexpr size_t kMaxTextBytes = size_t{1} << 28;

void Write(std::string text, MarkedText& out) { Append(out, MarkedText::Plain(std::move(text))); }

// Python's repr() escapes the separators and the control, format, private and unassigned characters beyond ASCII too.
std::string EscapeUnprintable(std::string_view text) {
  std::string escaped;
  for (size_t at = 0; at < text.size(); at += Utf8Length(text[at])) {
    if (absl::ascii_isascii(text[at])) {
      escaped += text[at];
      continue;
    }
    const uint32_t code_point = FirstCodePoint(text.substr(at));
    const char category = utf8proc_category_string(static_cast<int32_t>(code_point))[0];
    if (category != 'C' && category != 'Z') {
      escaped += text.substr(at, Utf8Length(text[at]));
    } else {
      escaped += code_point < 0x100     ? fmt::format("\\x{:02x}", code_point)
                 : code_point < 0x10000 ? fmt::format("\\u{:04x}", code_point)
                                        : fmt::format("\\U{:08x}", code_point);
    }
  }
  return escaped;
}

// Prints an element of a list or a dict, as Python's repr() does.
void PrintRepr(const Value& value, MarkedText& out) {
  if (!value.defined()) return Write("Undefined", out);
  if (!value.is(Kind::kString)) return Print(value, out);
  Spend(value.str().size() / 8);
  Write(EscapeUnprintable(PythonQuoted(value.str())), out);
}

void PrintList(const Value& list, MarkedText& out) {
  Write(list.is(Subtype::kTuple) ? "(" : "[", out);
  const char* separator = "";
  for (const Value& element : list.list()) {
    Write(std::exchange(separator, ", "), out);
    PrintRepr(element, out);
  }
  Write(!list.is(Subtype::kTuple) ? "]" : list.list().size() == 1 ? ",)" : ")", out);
}

void PrintDict(const Dict& dict, MarkedText& out) {
  Write("{", out);
  const char* separator = "";
  for (const auto& [key, value] : dict) {
    Write(std::exchange(separator, ", "), out);
    PrintRepr(key, out);
    Write(": ", out);
    PrintRepr(value, out);
  }
  Write("}", out);
}

bool SameEntries(const Dict& a, const Dict& b) {
  return a.size() == b.size() && std::all_of(a.begin(), a.end(), [&](const auto& entry) {
           const Value* other = Find(b, entry.first);
           return other != nullptr && *other == entry.second;
         });
}

}  // namespace

struct Value::SharedList {
  List elements;
  int depth = 1;
  bool nested = false;  // whether it has been an element of a list or a dict
};

Value::Value(MarkedText text, Subtype subtype)
    : data_(std::make_shared<const MarkedText>(std::move(text))), subtype_(subtype) {
  Spend(2);
}

Value::Value(List list, Subtype subtype) : subtype_(subtype) {
  auto shared = std::make_shared<SharedList>();
  for (const Value& element : list) shared->depth = std::max(shared->depth, element.Nest());
  shared->elements = std::move(list);
  data_ = std::move(shared);
}

Value::Value(Dict dict) {
  for (const auto& [key, value] : dict) depth_ = std::max({depth_, key.Nest(), value.Nest()});
  data_ = std::make_shared<const Dict>(std::move(dict));
}

// A function may be a method that holds its subject, of any depth, so no list or dict may hold one.
Value::Value(Function function)
    : data_(std::make_shared<const Function>(std::move(function))), depth_(kMaxValueDepth) {}

int Value::Nest() const {
  Spend(1);
  int depth = depth_;
  if (is(Kind::kList)) {
    SharedList& list = shared_list();
    list.nested = true;
    depth = list.depth;
  }
  if (depth == kMaxValueDepth) Fail("a value is nested more than {} deep", kMaxValueDepth);
  return depth + 1;
}

void Value::ListAppend(Value element) const {
  SharedList& list = shared_list();
  const int depth = element.Nest();
  if (depth > list.depth && list.nested) Fail("append cannot deepen a list that is itself inside a list or a dict");
  list.depth = std::max(list.depth, depth);
  list.elements.push_back(std::move(element));
}

Value Value::ListPop(size_t index) const {
  List& elements = shared_list().elements;
  if (index >= elements.size()) Fail("pop finds no such element in a list of {}", elements.size());
  Spend(elements.size() - index);
  Value popped = std::move(elements[index]);
  elements.erase(elements.begin() + static_cast<ptrdiff_t>(index));
  return popped;
}

void Value::FailAsNot(std::string_view wanted) const {
  static constexpr std::array kKindNames = {"undefined", "none",   "a boolean", "an integer",  "a float",
                                            "a string",  "a list", "a dict",    "a namespace", "a function"};
  if (const auto* name = std::get_if<std::string_view>(&data_); name != nullptr && !name->empty()) {
    Fail("'{}' is undefined", *name);
  }
  Fail("expected {}, but the value is {}", wanted, kKindNames[data_.index()]);
}

int64_t Value::integer() const {
  if (!is_integral()) FailAsNot("an integer");
  return is(Kind::kBool) ? static_cast<int64_t>(std::get<bool>(data_)) : std::get<int64_t>(data_);
}

double Value::number() const {
  if (!is_number()) FailAsNot("a number");
  return is_integral() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const MarkedText& Value::text() const {
  if (!is(Kind::kString)) FailAsNot("a string");
  return *std::get<std::shared_ptr<const MarkedText>>(data_);
}

Value::SharedList& Value::shared_list() const {
  if (!is(Kind::kList)) FailAsNot("a list");
  return *std::get<std::shared_ptr<SharedList>>(data_);
}

const List& Value::list() const { return shared_list().elements; }

const Dict& Value::dict() const {
  if (!is(Kind::kDict)) FailAsNot("a dict");
  return *std::get<std::shared_ptr<const Dict>>(data_);
}

Dict& Value::members() const {
  if (!is(Kind::kNamespace)) FailAsNot("a namespace");
  return *std::get<Dict*>(data_);
}

const Function& Value::function() const {
  if (!is(Kind::kFunction)) FailAsNot("a function");
  return *std::get<std::shared_ptr<const Function>>(data_);
}

bool Value::Truthy() const {
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !str().empty();
  if (is(Kind::kList)) return !list().empty() || is(Subtype::kGenerator);
  if (is(Kind::kDict)) return !dict().empty();
  return !is_nullish();
}

bool Value::operator==(const Value& other) const {
  Spend(1);
  if (is_integral() && other.is_integral()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind() != other.kind()) return false;
  switch (kind()) {
    case Kind::kString:
      SpendOnBytes(std::min(str().size(), other.str().size()));
      return str() == other.str();
    case Kind::kList:
      return is(Subtype::kTuple) == other.is(Subtype::kTuple) && list() == other.list();
    case Kind::kDict:
      return SameEntries(dict(), other.dict());
    case Kind::kNamespace:
      return &members() == &other.members();
    case Kind::kFunction:
      return &function() == &other.function();
    default:
      return true;
  }
}

const Value* Arguments::Find(size_t position, std::string_view name) const {
  if (position < positional.size()) return &positional[position];
  for (const auto& [keyword, value] : keywords) {
    if (keyword == name) return &value;
  }
  return nullptr;
}

Value Arguments::Get(size_t position, std::string_view name) const {
  const Value* argument = Find(position, name);
  return argument != nullptr ? *argument : Value::Undefined(name);
}

Arguments Arguments::After(size_t count) const {
  const auto skipped = static_cast<ptrdiff_t>(std::min(count, positional.size()));
  return {List(positional.begin() + skipped, positional.end()), keywords};
}

const Value* Find(const Dict& dict, std::string_view key) {
  Spend(dict.size() / 8);
  for (const auto& [other, value] : dict) {
    if (other.is(Kind::kString) && other.str() == key) return &value;
  }
  return nullptr;
}

const Value* Find(const Dict& dict, const Value& key) {
  if (key.is(Kind::kString)) return Find(dict, key.str());
  for (const auto& [other, value] : dict) {
    if (other == key) return &value;
  }
  return nullptr;
}

void Assign(Dict& dict, const Value& key, Value value) {
  if (const Value* held = Find(dict, key)) {
    *const_cast<Value*>(held) = std::move(value);
  } else {
    dict.emplace_back(key, std::move(value));
  }
}

void Append(MarkedText& text, const MarkedText& more) {
  SpendOnBytes(more.size() + more.trusted().size() * sizeof(MarkedText::Range));
  if (text.size() + more.size() > kMaxTextBytes) Fail("a text grows beyond {} bytes", kMaxTextBytes);
  text.Append(more);
}

void Print(const Value& value, MarkedText& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return;
    case Kind::kNone:
      return Write("None", out);
    case Kind::kBool:
      return Write(value.Truthy() ? "True" : "False", out);
    case Kind::kInt:  // trusted, since some templates number their control tokens
      return Append(out, MarkedText::Trusted(std::to_string(value.integer())));
    case Kind::kFloat:
      return Write(PythonFloat(value.number()), out);
    case Kind::kString:
      return Append(out, value.text());
    case Kind::kList:
      return PrintList(value, out);
    case Kind::kDict:
      return PrintDict(value.dict(), out);
    case Kind::kNamespace:
    case Kind::kFunction:
      value.FailAsNot("something to print");
  }
}

MarkedText ToText(const Value& value) {
  MarkedText text;
  Print(value, text);
  return text;
}

List Elements(const Value& value) {
  List elements;
  if (value.is(Kind::kDict)) {
    for (const auto& entry : value.dict()) elements.push_back(entry.first);
  } else if (value.is(Kind::kString)) {
    const MarkedText& text = value.text();
    Spend(4 * text.size());
    for (size_t at = 0; at < text.size(); at += Utf8Length(text.str()[at])) {
      elements.emplace_back(text.Slice(at, at + Utf8Length(text.str()[at])));
    }
  } else if (value.defined()) {
    elements = value.list();
  }
  Spend(elements.size());
  return elements;
}

List Items(const Dict& dict) {
  List items;
  for (const auto& [key, value] : dict) items.emplace_back(List{key, value}, Subtype::kTuple);
  return items;
}

}  // namespace caravan::text::jinja
