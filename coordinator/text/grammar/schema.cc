#include "coordinator/text/grammar/schema.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "coordinator/text/grammar/schema_reader.h"

namespace caravan::text::grammar {
namespace {

// Any other keyword only describes a value.
const std::set<std::string_view> kEnforced = {"$ref",
                                              "additionalItems",
                                              "additionalProperties",
                                              "allOf",
                                              "anyOf",
                                              "const",
                                              "enum",
                                              "exclusiveMaximum",
                                              "exclusiveMinimum",
                                              "format",
                                              "items",
                                              "maxItems",
                                              "maxLength",
                                              "maxProperties",
                                              "maximum",
                                              "minItems",
                                              "minLength",
                                              "minProperties",
                                              "minimum",
                                              "multipleOf",
                                              "oneOf",
                                              "pattern",
                                              "patternProperties",
                                              "prefixItems",
                                              "properties",
                                              "propertyNames",
                                              "required",
                                              "type",
                                              "uniqueItems"};
const std::set<std::string_view> kUnenforced = {"$dynamicRef",       "$recursiveRef",        "contains", "dependencies",
                                                "dependentRequired", "dependentSchemas",     "if",       "not",
                                                "unevaluatedItems",  "unevaluatedProperties"};

size_t CountAssertions(const Json& schema) {
  return std::count_if(MembersOf(schema).begin(), MembersOf(schema).end(), [](const auto& member) {
    return kEnforced.contains(member.first) || kUnenforced.contains(member.first);
  });
}

bool AllowsAnything(const Json& schema) {
  return IsTrue(schema) || (schema.is_object() && CountAssertions(schema) == 0);
}

// Decodes one segment of a JSON pointer in a URI's fragment.
std::string Unescape(absl::string_view step) {
  std::string text;
  for (size_t at = 0; at < step.size(); ++at) {
    const bool encoded = step[at] == '%' && at + 2 < step.size();
    text += encoded ? absl::HexStringToBytes(step.substr(at + 1, 2))[0] : step[at];
    if (encoded) at += 2;
  }
  return absl::StrReplaceAll(text, {{"~1", "/"}, {"~0", "~"}});
}

// Returns the JSON pointer from `root` to a value inside it.
std::optional<std::string> PathTo(const Json& value, const Json& root) {
  if (&root == &value) return "";
  if (root.is_primitive()) return std::nullopt;
  for (const auto& item : root.items()) {
    if (const auto path = PathTo(value, item.value())) return fmt::format("/{:.64}{}", item.key(), *path);
  }
  return std::nullopt;
}

const Variant::Property* Find(const Variant& object, std::string_view name) {
  const auto found = std::find_if(object.properties.begin(), object.properties.end(),
                                  [&](const Variant::Property& property) { return property.name == name; });
  return found == object.properties.end() ? nullptr : &*found;
}

}  // namespace

std::string_view NameOf(JsonType type) {
  constexpr std::string_view kNames[] = {"null", "boolean", "number", "string", "array", "object"};
  return kNames[static_cast<int>(type)];
}

std::optional<ShapeId> Variant::ShapeOfProperty(std::string_view name) const {
  if (const Property* property = Find(*this, name)) return property->shape;
  const auto other = std::ranges::find_if(others, [&](const Others& some) { return some.names.Has(name); });
  return other == others.end() ? std::nullopt : std::optional(other->shape);
}

Shapes::Shapes() : shapes_(2) {
  using enum JsonType;
  const auto add = [&](JsonType type) -> Variant& { return shapes_[kAny].emplace_back(Variant{.type = type}); };
  add(kNull).text = Language::OfWords({"null"});
  add(kBoolean).text = Language::OfWords({"true", "false"});
  add(kNumber).text = *NumberRange().Spellings(budget_);
  add(kString);
  add(kArray).items.push_back(kAny);
  add(kObject).others.push_back({Language(), kAny});
}

StatusOr<ShapeId> Shapes::Read(const Json& schema, bool strict, const std::string& field) {
  return SchemaReader(*this, schema, strict, field).Read();
}

std::vector<ShapeId> Shapes::OfProperty(ShapeId object, std::string_view name) const {
  std::vector<ShapeId> found;
  for (const Variant& variant : shapes_[object]) {
    if (const std::optional<ShapeId> shape = variant.ShapeOfProperty(name)) found.push_back(*shape);
  }
  return found;
}

StatusOr<ShapeId> SchemaReader::Read() {
  const ShapeId root = ShapeOf({&root_});
  while (!unread_.empty() && status_.ok()) {
    const auto [id, parts] = std::move(unread_.back());
    unread_.pop_back();
    std::vector<Branch> branches(1);
    for (const Json* part : parts) Narrow(branches, *part, 0);
    Shape shape;
    for (Branch& branch : branches) {
      branch.first_variant = shape.size();
      if (status_.ok()) AddVariants(branch, id, shape);
      branch.end_variant = shape.size();
      Count(branch.end_variant - branch.first_variant);
    }
    shapes_.shapes_[id] = std::move(shape);
    if (strict_ && branches.size() > 1) one_ofs_.emplace_back(id, std::move(branches));
  }
  RETURN_IF_ERROR(status_);
  for (const auto& [id, branches] : one_ofs_) CheckOneOf(id, branches);
  for (const auto& [id, index, schema] : distinct_arrays_) CheckDistinct(id, index, *schema);
  RETURN_IF_ERROR(status_);
  return root;
}

// The shape is read later, so a schema may refer to itself.
ShapeId SchemaReader::ShapeOf(const Parts& given) {
  Parts parts;
  for (const Json* part : given) {
    for (int depth = 0; depth < kMaxReferenceDepth; ++depth) {
      if (!Count(part->size() / kEntriesPerPart)) return Shapes::kNone;
      const Json* target = CountAssertions(*part) == 1 ? Resolve(Member(*part, "$ref")) : nullptr;
      if (target == nullptr) break;
      part = target;
    }
    if (*part == false) return Shapes::kNone;
    if (!part->is_null() && !AllowsAnything(*part)) parts.push_back(part);
  }
  if (parts.empty()) return Shapes::kAny;
  std::sort(parts.begin(), parts.end(), std::less<>());
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  const auto [entry, added] = ids_.try_emplace(parts, shapes_.size());
  if (added) {
    shapes_.shapes_.emplace_back();
    unread_.emplace_back(entry->second, std::move(parts));
  }
  return entry->second;
}

// Returns null unless the reference is a JSON pointer into this schema.
const Json* SchemaReader::Resolve(const Json& reference) {
  const std::string& text = StringOf(reference);
  if (text != "#" && !text.starts_with("#/")) return nullptr;
  const auto [entry, added] = references_.try_emplace(text, &root_);
  const Json*& target = entry->second;
  if (!added || text == "#") return target;
  for (const absl::string_view step : absl::StrSplit(absl::string_view(text).substr(2), '/')) {
    size_t index = 0;
    const bool element = absl::SimpleAtoi(step, &index) && index < ElementsOf(*target).size();
    target = element ? &(*target)[index] : &Member(*target, Unescape(step).c_str());
  }
  return target = target->is_null() ? nullptr : target;
}

// Makes each branch satisfy `schema` too.
void SchemaReader::Narrow(std::vector<Branch>& branches, const Json& schema, int depth) {
  if (!Count(branches.size() + schema.size() / kEntriesPerPart) || branches.empty() || AllowsAnything(schema)) return;
  if (schema == false || AllowsAnything(Member(schema, "not"))) return branches.clear();
  const auto leave_out = [&](std::string_view keyword, std::string_view reason) {
    Unenforced(schema, keyword, reason);
    for (Branch& branch : branches) branch.incomplete = true;
  };
  if (!schema.is_object()) return leave_out("type", "a schema must be an object or a boolean");
  if (depth > kMaxReferenceDepth) {
    return leave_out("$ref", fmt::format("references and combinations loop, or nest over {} deep", kMaxReferenceDepth));
  }
  for (const auto& member : MembersOf(schema)) {
    if (kUnenforced.contains(member.first)) leave_out(member.first, "it is not supported");
  }
  for (Branch& branch : branches) branch.parts.push_back(&schema);
  if (const Json& reference = Member(schema, "$ref"); !reference.is_null()) {
    const Json* target = Resolve(reference);
    target != nullptr ? Narrow(branches, *target, depth + 1) : leave_out("$ref", "it points to nothing in this schema");
  }
  for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
    const Json& options = Member(schema, keyword);
    if (options.is_null()) continue;
    if (ElementsOf(options).empty()) {
      leave_out(keyword, "it must be a list of schemas");
    } else if (keyword == std::string_view("allOf")) {
      for (const Json& option : options) Narrow(branches, option, depth + 1);
    } else if (branches.size() * options.size() > kMaxAlternatives || !Choose(branches, schema, keyword, depth)) {
      leave_out(keyword, fmt::format("it makes over {} alternatives", kMaxAlternatives));
    }
  }
}

// Forks the branches for an anyOf or a oneOf. If nested choices make them too many, it restores them and returns false.
bool SchemaReader::Choose(std::vector<Branch>& branches, const Json& schema, const char* keyword, int depth) {
  const std::vector<Branch> before = std::exchange(branches, {});
  int pick = 0;
  for (const Json& option : Member(schema, keyword)) {
    if (!status_.ok()) break;
    std::vector<Branch> chosen = before;
    for (Branch& branch : chosen) {
      Count(branch.parts.size());
      if (keyword == std::string_view("oneOf")) branch.picks.emplace_back(&schema, pick);
    }
    ++pick;
    Narrow(chosen, option, depth + 1);
    std::move(chosen.begin(), chosen.end(), std::back_inserter(branches));
    if (branches.size() > kMaxAlternatives) {
      branches = before;
      return false;
    }
  }
  return true;
}

// A oneOf is read as an anyOf, which is right only if no value of one option satisfies another.
void SchemaReader::CheckOneOf(ShapeId id, const std::vector<Branch>& branches) {
  const Shape& shape = shapes_[id];
  const auto apart = [&](const Branch& made, const Branch& other) {
    for (size_t i = made.first_variant; i < made.end_variant; ++i) {
      for (size_t j = other.first_variant; j < other.end_variant; ++j) {
        if (!Excludes(shape[i], shape[j], 0)) return false;
      }
    }
    return true;
  };
  for (const Branch& made : branches) {
    for (const auto& [schema, pick] : made.picks) {
      for (const Branch& other : branches) {
        if (!shapes_.budget_.Spend(1 + other.picks.size())) {
          return Unenforced(*schema, "oneOf", "it takes too long to tell its options apart; use anyOf");
        }
        for (const auto& rival : other.picks) {
          if (rival.first != schema || rival.second == pick || apart(made, other)) continue;
          return Unenforced(*schema, "oneOf", "its options may overlap; tell them apart by a constant, or use anyOf");
        }
      }
    }
  }
}

// Returns true only if no value of `made` can satisfy the schema that `other` comes from.
bool SchemaReader::Excludes(const Variant& made, const Variant& other, int depth) {
  constexpr int kMaxDepth = 3;
  if (!shapes_.budget_.Spend(1)) return false;
  if (made.type != other.type) return true;
  if (made.listed && other.listed && made.type < JsonType::kArray) {
    const std::optional<Language> both = made.text.And(other.text, shapes_.budget_);
    return both && both->empty();
  }
  if (made.IsText() || other.IsText() || depth == kMaxDepth) return false;
  if (made.min > other.max || made.max < other.min) return true;
  if (!shapes_.budget_.Spend((1 + made.properties.size()) * (1 + other.properties.size()) / 8)) return false;
  return std::any_of(other.properties.begin(), other.properties.end(),
                     [&](const Variant::Property& theirs) {
                       const Variant::Property* ours = Find(made, theirs.name);
                       if (ours == nullptr) return theirs.required && made.others.empty();
                       if (!ours->required && !theirs.required) return false;
                       for (const Variant& value : shapes_[ours->shape]) {
                         for (const Variant& rival : shapes_[theirs.shape]) {
                           if (!Excludes(value, rival, depth + 1)) return false;
                         }
                       }
                       return true;
                     }) ||
         std::any_of(made.properties.begin(), made.properties.end(), [&](const Variant::Property& ours) {
           return ours.required && other.closed && Find(other, ours.name) == nullptr;
         });
}

void SchemaReader::CheckDistinct(ShapeId id, size_t index, const Json& schema) {
  Variant& array = shapes_.shapes_[id][index];
  const Shape& item = shapes_[array.items[0]];
  array.distinct = array.items.size() == 1 && item.size() == 1 && item[0].type < JsonType::kArray &&
                   (item[0].type != JsonType::kNumber || item[0].integer || item[0].listed) &&
                   item[0].text.min < kMaxNameLength;
  if (!array.distinct) Unenforced(schema, "uniqueItems", "the items must be all strings or all integers");
}

void SchemaReader::Unenforced(const Json& schema, std::string_view keyword, std::string_view reason) {
  if (!strict_ || !status_.ok()) return;
  status_ = FieldError(field_, fmt::format("'{}' at #{} cannot be enforced: {}. Change it, or set strict to false",
                                           keyword, PathTo(schema, root_).value_or(""), reason));
}

// Counts parts against kMaxSchemaParts, and returns false once reading has failed.
bool SchemaReader::Count(size_t parts) {
  shapes_.parts_ += static_cast<int64_t>(parts);
  if (shapes_.parts_ > kMaxSchemaParts && status_.ok()) {
    status_ = FieldError(field_, fmt::format("the request's schemas have over {} parts once references and choices "
                                             "are followed; send fewer or smaller ones",
                                             kMaxSchemaParts));
  }
  return status_.ok();
}

}  // namespace caravan::text::grammar
