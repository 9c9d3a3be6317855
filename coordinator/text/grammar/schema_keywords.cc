#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>

#include "coordinator/text/grammar/formats.h"
#include "coordinator/text/grammar/regex.h"
#include "coordinator/text/grammar/schema_reader.h"
#include "coordinator/text/python_format.h"

namespace caravan::text::grammar {
namespace {

using enum JsonType;
using Parts = std::vector<const Json*>;

constexpr JsonType kTypes[] = {kNull, kBoolean, kNumber, kString, kArray, kObject};
constexpr std::string_view kTooLarge = "its automaton is too large";

// In a set of types, kNumber alone stands for the integers.
constexpr unsigned Bit(JsonType type) { return 1U << static_cast<int>(type); }
constexpr unsigned kFractions = Bit(kObject) << 1;
constexpr unsigned kAllTypes = 2 * kFractions - 1;

unsigned TypesNamed(const Json& name) {
  if (name == "integer") return Bit(kNumber);
  for (const JsonType type : kTypes) {
    if (StringOf(name) == NameOf(type)) return Bit(type) | (type == kNumber ? kFractions : 0);
  }
  return 0;
}

JsonType TypeOf(const Json& value) {
  return *std::find_if(std::begin(kTypes), std::end(kTypes),
                       [&](JsonType type) { return NameOf(type) == value.type_name(); });
}

// The first part that has the keyword, or null.
const Json* With(const Parts& parts, const char* keyword) {
  const auto found =
      std::find_if(parts.begin(), parts.end(), [&](const Json* part) { return !Member(*part, keyword).is_null(); });
  return found == parts.end() ? nullptr : *found;
}

// The values that every `const` and `enum` allows. It is nullopt if there is neither keyword.
std::optional<Parts> Constants(const Parts& parts) {
  std::optional<Parts> common;
  const auto narrow = [&](Parts listed) {
    const auto less = [](const Json* a, const Json* b) { return *a < *b; };
    std::sort(listed.begin(), listed.end(), less);
    if (!common) common = listed;
    std::erase_if(*common,
                  [&](const Json* value) { return !std::binary_search(listed.begin(), listed.end(), value, less); });
  };
  for (const Json* part : parts) {
    if (part->contains("const")) narrow({&Member(*part, "const")});
    Parts listed;
    for (const Json& value : ElementsOf(Member(*part, "enum"))) listed.push_back(&value);
    if (!listed.empty()) narrow(std::move(listed));
  }
  return common;
}

// Spells a number so that 2.0 and 2 come out the same.
std::string SpellNumber(const Json& number) {
  const auto value = number.get<double>();
  const bool whole = number.is_number_float() && std::abs(value) < 1e15 && value == std::floor(value);
  return whole ? std::to_string(static_cast<int64_t>(value)) : number.dump();
}

}  // namespace

void SchemaReader::AddVariants(const Branch& branch, ShapeId id, Shape& shape) {
  const Parts& parts = branch.parts;
  const unsigned types = Types(parts);
  for (const Json* part : parts) {
    const Json& listed = Member(*part, "enum");
    if (!listed.is_null() && ElementsOf(listed).empty()) Unenforced(*part, "enum", "it must be a list of values");
    const size_t entries = part->size() + Member(*part, "type").size() + Member(*part, "required").size();
    if (!Count(listed.size() + entries / kEntriesPerPart)) return;
  }
  if (const std::optional<Parts> constants = Constants(parts)) return AddConstants(parts, *constants, types, shape);
  for (const JsonType type : kTypes) {
    if ((types & Bit(type)) == 0) continue;
    if (type == kNull || type == kBoolean) shape.push_back(shapes_[Shapes::kAny][static_cast<int>(type)]);
    if (type == kNumber) shape.push_back(Numbers(parts, (types & kFractions) == 0));
    if (type == kString) shape.push_back({.type = kString, .text = Strings(parts, /*with_formats=*/true)});
    if (type == kObject) shape.push_back(Objects(branch));
    if (type != kArray) continue;
    shape.push_back(Arrays(parts));
    for (const Json* part : parts) {
      const bool distinct = IsTrue(Member(*part, "uniqueItems")) && shape.back().max > 1;
      if (distinct) distinct_arrays_.emplace_back(id, shape.size() - 1, part);
    }
  }
}

unsigned SchemaReader::Types(const Parts& parts) {
  unsigned common = kAllTypes;
  for (const Json* part : parts) {
    const Json& given = Member(*part, "type");
    if (given.is_null()) continue;
    // OpenAPI's keyword, which OpenAI's JavaScript client writes for Zod's nullable().
    unsigned types = IsTrue(Member(*part, "nullable")) ? Bit(kNull) : 0;
    bool known = !given.empty();
    for (const Json& name : given) {  // a lone name is iterated too
      types |= TypesNamed(name);
      known &= TypesNamed(name) != 0;
    }
    known ? void(common &= types) : Unenforced(*part, "type", "it names no JSON type");
  }
  return common;
}

void SchemaReader::AddConstants(const Parts& parts, const Parts& constants, unsigned types, Shape& shape) {
  const Language strings = Strings(parts, /*with_formats=*/false);
  const NumberRange numbers = Range(parts, (types & kFractions) == 0);
  std::map<JsonType, std::vector<std::string>> spellings;
  for (const Json* value : constants) {
    const JsonType type = TypeOf(*value);
    std::string word = type == kString ? StringOf(*value) : type == kNumber ? SpellNumber(*value) : value->dump();
    if (!Count(word.size())) return;
    if ((types & Bit(type)) == 0 || (type == kString && !strings.Has(word)) ||
        (type == kNumber && !numbers.Has(*value))) {
      continue;
    }
    std::vector<std::string>& words = spellings[type];
    words.push_back(std::move(word));
    if (type >= kArray) words.push_back(PythonJson(*value));
  }
  if (spellings.contains(kArray) || spellings.contains(kObject)) {
    for (const char* keyword :
         {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "properties", "required",
          "additionalProperties", "patternProperties", "propertyNames", "minProperties", "maxProperties"}) {
      if (const Json* part = With(parts, keyword))
        Unenforced(*part, keyword, "it is beside a constant array or object");
    }
  }
  for (auto& [type, words] : spellings) {
    shape.push_back({.type = type, .text = Language::OfWords(std::move(words)), .listed = true});
  }
}

void SchemaReader::ReadCounts(const Parts& parts, const char* least, const char* most, int& min, int& max) {
  for (const Json* part : parts) {
    for (const char* keyword : {least, most}) {
      const Json& given = Member(*part, keyword);
      if (given.is_null()) continue;
      if (!given.is_number() || given < 0) {
        Unenforced(*part, keyword, "it must be a count");
        continue;
      }
      const auto count = static_cast<int>(std::min<double>(given.get<double>(), kUnbounded));
      keyword == least ? min = std::max(min, count) : max = std::min(max, count);
    }
  }
}

StatusOr<Language> SchemaReader::Compile(const std::string& pattern) {
  if (const auto known = patterns_.find(pattern); known != patterns_.end()) return known->second;
  StepBudget budget = ForOneKeyword();
  return patterns_[pattern] = CompileRegex(pattern, budget);
}

Language SchemaReader::Strings(const Parts& parts, bool with_formats) {
  Language strings;
  ReadCounts(parts, "minLength", "maxLength", strings.min, strings.max);
  const auto narrow = [&](const Json& part, const char* keyword, const Language& by) {
    StepBudget budget = ForOneKeyword();
    const std::optional<Language> both = strings.And(by, budget);
    // If `format` and `pattern` share no string, `format` is dropped.
    const bool clashes = both && both->empty() && !strings.empty() && keyword == std::string_view("format");
    if (both && !clashes) strings = *both;
    if (!both || clashes)
      Unenforced(part, keyword, both ? "no usual spelling of it fits the other keywords" : kTooLarge);
  };
  for (const Json* part : parts) {
    const Json& pattern = Member(*part, "pattern");
    if (pattern.is_null()) continue;
    const StatusOr<Language> matches =
        pattern.is_string() ? Compile(StringOf(pattern)) : Invalid("it must be a string");
    matches.ok() ? narrow(*part, "pattern", *matches) : Unenforced(*part, "pattern", Message(matches.status()));
  }
  for (const Json* part : parts) {
    const Json& format = Member(*part, "format");
    if (format.is_null() || !with_formats) continue;
    if (const std::optional<Language> usual = StringsOfFormat(StringOf(format))) {
      narrow(*part, "format", *usual);
    } else if (!part->contains("pattern")) {  // Zod names its own formats, and defines them by a pattern
      Unenforced(*part, "format", fmt::format("'{:.32}' is not known", StringOf(format)));
    }
  }
  return strings;
}

NumberRange SchemaReader::Range(const Parts& parts, bool integer) {
  NumberRange range = {.integer = integer};
  for (const Json* part : parts) {
    for (const bool upper : {false, true}) {
      const char* inclusive = upper ? "maximum" : "minimum";
      const char* exclusive = upper ? "exclusiveMaximum" : "exclusiveMinimum";
      for (const char* keyword : {inclusive, exclusive}) {
        const Json& bound = Member(*part, keyword);
        if (bound.is_number()) {  // in draft 4, the exclusive keyword is a boolean beside the other
          range.bounds.push_back({&bound, upper, keyword == exclusive || IsTrue(Member(*part, exclusive))});
        } else if (!bound.is_null() && !(keyword == exclusive && bound.is_boolean())) {
          Unenforced(*part, keyword, "it must be a number");
        }
      }
    }
    if (const Json& divisor = Member(*part, "multipleOf"); divisor.is_number() && divisor > 0) {
      range.divisors.push_back(&divisor);
    } else if (!divisor.is_null()) {
      Unenforced(*part, "multipleOf", "it must be a positive number");
    }
  }
  return range;
}

Variant SchemaReader::Numbers(const Parts& parts, bool integer) {
  for (NumberRange range = Range(parts, integer);;) {
    std::string key = integer ? "integer" : "number";
    for (const auto& bound : range.bounds)
      key += fmt::format(" {} {} {}", bound.value->dump(), bound.upper, bound.exclusive);
    for (const Json* divisor : range.divisors) key += " /" + divisor->dump();
    StepBudget budget = ForOneKeyword();
    const auto [entry, added] = numbers_.try_emplace(key);
    if (added) entry->second = range.Spellings(budget);
    if (entry->second) return {.type = kNumber, .text = *entry->second, .integer = integer};

    for (const char* keyword : {"multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
      if (const Json* part = With(parts, keyword)) Unenforced(*part, keyword, kTooLarge);
    }
    range.divisors.empty() ? range.bounds.clear() : range.divisors.clear();
  }
}

Variant SchemaReader::Arrays(const Parts& parts) {
  Variant array = {.type = kArray};
  ReadCounts(parts, "minItems", "maxItems", array.min, array.max);
  // Before draft 2020-12, a tuple is a list of `items`.
  const auto is_old = [](const Json* part) { return Member(*part, "items").is_array(); };
  for (bool in_tuple = true; in_tuple && Count(parts.size());) {
    const size_t index = array.items.size();
    in_tuple = false;
    Parts schemas;
    for (const Json* part : parts) {
      const auto& tuple = ElementsOf(Member(*part, is_old(part) ? "items" : "prefixItems"));
      in_tuple |= index < tuple.size();
      schemas.push_back(index < tuple.size() ? &tuple[index]
                                             : &Member(*part, is_old(part) ? "additionalItems" : "items"));
    }
    array.items.push_back(ShapeOf(schemas));
  }
  return array;
}

Language SchemaReader::Names(const Parts& parts) {
  const Json* first = With(parts, "propertyNames");
  if (first == nullptr) return {};
  static const Json string = {{"type", "string"}};
  std::vector<Branch> branches = {{.parts = {&string}}};
  for (const Json* part : parts) {
    if (const Json& schema = Member(*part, "propertyNames"); !schema.is_null()) Narrow(branches, schema, 0);
  }
  Shape names;
  for (const Branch& branch : branches) AddVariants(branch, Shapes::kNone, names);
  if (names.size() <= 1) return names.empty() ? Language::OfWords({}) : names[0].text;
  Unenforced(*first, "propertyNames", "it has alternatives");
  return {};
}

// `unreadable` gets the parts that have a pattern which cannot be enforced.
std::vector<SchemaReader::Pattern> SchemaReader::Patterns(const Parts& parts, Parts& unreadable) {
  constexpr size_t kMaxPatterns = 16;
  std::vector<Pattern> patterns;
  for (const Json* part : parts) {
    for (const auto& [pattern, schema] : MembersOf(Member(*part, "patternProperties"))) {
      const StatusOr<Language> names =
          patterns.size() < kMaxPatterns ? Compile(pattern) : Invalid("it has over {} patterns", kMaxPatterns);
      if (names.ok()) {
        patterns.push_back({part, &schema, *names});
      } else {
        Unenforced(*part, "patternProperties", Message(names.status()));
        if (unreadable.empty() || unreadable.back() != part) unreadable.push_back(part);
      }
    }
  }
  return patterns;
}

Variant SchemaReader::Objects(const Branch& branch) {
  const Parts& parts = branch.parts;
  Variant object = {.type = kObject};
  ReadCounts(parts, "minProperties", "maxProperties", object.min, object.max);
  const Language names = Names(parts);
  Parts unreadable;
  const std::vector<Pattern> patterns = Patterns(parts, unreadable);

  absl::flat_hash_map<std::string, size_t> positions;
  std::vector<std::map<const Json*, const Json*>> declarations;  // of each property, by part
  const auto position_of = [&](const std::string& name) {
    const auto [entry, added] = positions.try_emplace(name, positions.size());
    if (added) object.properties.push_back({name});
    declarations.resize(positions.size());
    Count(name.size() + parts.size());
    return entry->second;
  };
  for (const Json* part : parts) {
    const Json& declared = Member(*part, "properties");
    if (!declared.is_object() && !declared.empty()) Unenforced(*part, "properties", "it must be an object");
    for (const auto& [name, schema] : MembersOf(declared)) declarations[position_of(name)][part] = &schema;
  }
  const bool describes_properties = !positions.empty() || !patterns.empty();
  for (const Json* part : parts) {
    for (const Json& name : Member(*part, "required")) {
      name.is_string() ? void(object.properties[position_of(StringOf(name))].required = true)
                       : Unenforced(*part, "required", "it must be a list of names");
    }
  }

  // A part's additionalProperties is for the names that it neither declares nor matches.
  const auto shape_of = [&](const std::map<const Json*, const Json*>& declared, const auto& matches) {
    Parts schemas;
    for (const Json* part : parts) {
      const size_t before = schemas.size();
      if (const auto found = declared.find(part); found != declared.end()) schemas.push_back(found->second);
      for (const Pattern& pattern : patterns) {
        if (pattern.part == part && matches(pattern)) schemas.push_back(pattern.schema);
      }
      if (schemas.size() == before && std::count(unreadable.begin(), unreadable.end(), part) == 0) {
        schemas.push_back(&Member(*part, "additionalProperties"));
      }
    }
    return ShapeOf(schemas);
  };
  for (size_t i = 0; i < object.properties.size() && status_.ok(); ++i) {
    Variant::Property& property = object.properties[i];
    const auto matches = [&](const Pattern& pattern) { return pattern.names.Has(property.name); };
    property.shape = names.Has(property.name) ? shape_of(declarations[i], matches) : Shapes::kNone;
  }

  // The names that match only `chosen`, or no pattern.
  const auto add_others = [&](const Pattern* chosen) {
    const ShapeId shape = shape_of({}, [&](const Pattern& pattern) { return &pattern == chosen; });
    if (shape == Shapes::kNone) return;
    StepBudget budget = ForOneKeyword();
    std::optional<Language> only = names;
    for (const Pattern& pattern : patterns) {
      if (only) only = &pattern == chosen ? only->And(pattern.names, budget) : only->Without(pattern.names, budget);
    }
    only ? object.others.push_back({*only, shape}) : Unenforced(*patterns[0].part, "patternProperties", kTooLarge);
  };
  for (const Pattern& pattern : patterns) add_others(&pattern);
  const Json* additional = With(parts, "additionalProperties");
  // Undeclared names are allowed only where the schema implies them. A model that was not shown the schema would
  // otherwise keep inventing names, and never write the required ones.
  if (!describes_properties || additional != nullptr || branch.incomplete || !unreadable.empty() ||
      (patterns.empty() && object.min > std::ssize(object.properties))) {
    add_others(nullptr);
  }
  object.closed = additional != nullptr && patterns.empty() && object.others.empty();
  return object;
}

}  // namespace caravan::text::grammar
