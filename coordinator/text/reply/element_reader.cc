#include "coordinator/text/reply/element_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "coordinator/text/utf8.h"

namespace caravan::text {
namespace {

using grammar::JsonType;
using grammar::ShapeId;
using grammar::Variant;
using Element = ElementReader::Element;
using JsonText = std::optional<std::string>;

std::string Quoted(std::string_view text) { return '"' + grammar::SpellInJson(text) + '"'; }

// Reads elements as values of shapes. Each function returns nullopt if the element is no such value.
class Typer {
 public:
  Typer(const grammar::Shapes& shapes, const std::string& item_key) : shapes_(shapes), item_key_(item_key) {}

  // Results are memoized, since trying each variant of a recursive schema would take exponential time.
  const JsonText& AsShape(const Element& element, ShapeId shape) {
    const auto [entry, added] = results_.try_emplace({&element, shape});
    if (!added) return entry->second;
    // Text that spells another value is that value, but an empty element is first of all an empty string.
    const bool empty = element.text.empty() && element.children.empty();
    for (const bool strings : {empty, !empty}) {
      for (const Variant& variant : shapes_[shape]) {
        if (!entry->second && (variant.type == JsonType::kString) == strings)
          entry->second = AsVariant(element, variant);
      }
    }
    return entry->second;
  }

  JsonText AsObject(const Element& element, const Variant& object) {
    std::vector<std::string> members;
    std::set<std::string_view> keys;
    for (const Element& child : element.children) {
      const std::optional<ShapeId> shape = object.ShapeOfProperty(child.key);
      if (!shape || !AsShape(child, *shape)) return std::nullopt;
      if (keys.insert(child.key).second) members.push_back(Quoted(child.key) + ": " + *AsShape(child, *shape));
    }
    const auto missing = [&](const Variant::Property& property) {
      return property.required && !keys.contains(property.name);
    };
    if (!HasSize(object, members.size()) || std::ranges::any_of(object.properties, missing)) return std::nullopt;
    return fmt::format("{{{}}}", fmt::join(members, ", "));
  }

 private:
  static bool HasSize(const Variant& variant, size_t size) {
    return std::cmp_greater_equal(size, variant.min) && std::cmp_less_equal(size, variant.max);
  }

  JsonText AsVariant(const Element& element, const Variant& variant) {
    const bool is_leaf = element.children.empty();
    if (variant.IsText()) {
      if (is_leaf && variant.type == JsonType::kNull && element.text.empty()) return "null";
      if (!is_leaf || !variant.text.Has(element.text)) return std::nullopt;
      return variant.type == JsonType::kString ? Quoted(element.text) : element.text;
    }
    if (is_leaf && !element.text.empty()) return std::nullopt;
    return variant.type == JsonType::kArray ? AsArray(element, variant) : AsObject(element, variant);
  }

  JsonText AsArray(const Element& element, const Variant& array) {
    std::vector<std::string_view> items;
    for (const Element& child : element.children) {
      if (child.key != item_key_) return std::nullopt;
      const JsonText& item = AsShape(child, array.items[std::min(items.size(), array.items.size() - 1)]);
      if (!item) return std::nullopt;
      items.push_back(*item);
    }
    const bool repeats = array.distinct && std::set(items.begin(), items.end()).size() < items.size();
    if (repeats || !HasSize(array, items.size())) return std::nullopt;
    return fmt::format("[{}]", fmt::join(items, ", "));
  }

  const grammar::Shapes& shapes_;
  const std::string& item_key_;
  std::map<std::pair<const Element*, ShapeId>, JsonText> results_;
};

}  // namespace

ElementReader::ElementReader(const grammar::Shapes& shapes, ShapeId parameters, const std::string& item_key,
                             CallWriter& writer)
    : shapes_(shapes),
      parameters_(parameters),
      item_key_(item_key),
      writer_(writer),
      independent_arguments_(std::ranges::count(shapes[parameters], JsonType::kObject, &Variant::type) <= 1),
      open_(1) {}

void ElementReader::Open(std::string_view key, TextDelta& bytes) {
  if (++depth_ > grammar::kMaxNesting) return;
  const Element& element = open_.emplace_back(Element{.key = RepairUtf8(key)});
  if (depth_ > 1 || !independent_arguments_) return;
  const std::vector<ShapeId> shapes = shapes_.OfProperty(parameters_, element.key);
  const auto is_string = [](const Variant& variant) { return variant.type == JsonType::kString; };
  streaming_ = !shapes.empty() && std::ranges::all_of(shapes_[shapes[0]], is_string);
  if (streaming_) writer_.BeginArgument(element.key, CallWriter::ValueType::kString, bytes);
}

void ElementReader::AddText(std::string_view text, TextDelta& bytes) {
  streaming_ ? writer_.Add(text, bytes) : void(open_.back().text += text);
}

void ElementReader::Close(TextDelta& bytes) {
  if (depth_-- > grammar::kMaxNesting) return;
  Element element = std::move(open_.back());
  open_.pop_back();
  element.text = RepairUtf8(element.text);
  if (depth_ > 0 || !independent_arguments_) return open_.back().children.push_back(std::move(element));
  if (!std::exchange(streaming_, false)) {
    // A value that breaks the schema, which only an unconstrained reply can have, is read as if there were none.
    Typer typer(shapes_, item_key_);
    const std::vector<ShapeId> shapes = shapes_.OfProperty(parameters_, element.key);
    const ShapeId shape = !shapes.empty() && typer.AsShape(element, shapes[0]) ? shapes[0] : grammar::Shapes::kAny;
    writer_.BeginArgument(element.key, CallWriter::ValueType::kJson, bytes);
    writer_.Add(*typer.AsShape(element, shape), bytes);
  }
  writer_.EndArgument(bytes);
}

void ElementReader::EndCall(TextDelta& bytes) {
  if (independent_arguments_) return;
  Typer typer(shapes_, item_key_);
  for (const ShapeId shape : {parameters_, grammar::Shapes::kAny}) {
    for (const Variant& variant : shapes_[shape]) {
      const bool is_object = variant.type == JsonType::kObject && !variant.listed;
      if (const JsonText object = is_object ? typer.AsObject(open_[0], variant) : std::nullopt) {
        writer_.BeginJson();
        return writer_.Add(*object, bytes);
      }
    }
  }
}

}  // namespace caravan::text
