// JSON Schema, reduced to shapes. A shape is a union of variants, each of which holds values of one JSON type.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "coordinator/text/grammar/automaton.h"

namespace caravan::text::grammar {

// These limits are for all the schemas of a request together. A part is a subschema, a variant, or a byte of a
// property's name or of a constant.
inline constexpr int64_t kMaxSchemaParts = 500'000;
inline constexpr int64_t kMaxAutomatonSteps = 10'000'000;

inline constexpr int kMaxReferenceDepth = 64;  // of $ref, allOf, anyOf and oneOf within one value
inline constexpr size_t kMaxAlternatives = 1024;

// This limits the property names that a schema leaves to the model, and items that must be unique.
inline constexpr int kMaxNameLength = 1024;

using ShapeId = int;

enum class JsonType { kNull, kBoolean, kNumber, kString, kArray, kObject };

// Returns the type's name in JSON Schema.
std::string_view NameOf(JsonType type);

// A set of values that have one type.
struct Variant {
  struct Property {
    std::string name;
    ShapeId shape;
    bool required = false;
  };

  // Properties that are not declared by name. The `names` of two of these never overlap.
  struct Others {
    Language names;
    ShapeId shape;
  };

  JsonType type;

  // A string's characters, or the whole JSON text of another scalar or of a constant.
  Language text;
  bool listed = false;  // the values are constants
  bool integer = false;

  std::vector<ShapeId> items;  // the last one repeats
  bool distinct = false;       // uniqueItems. It requires one item shape, in which each value has one spelling

  std::vector<Property> properties;
  std::vector<Others> others;
  bool closed = false;  // the schema itself forbids other properties

  int min = 0;  // items or properties
  int max = kUnbounded;

  // Returns the shape of a property of an object, or nullopt if the object cannot have it.
  std::optional<ShapeId> ShapeOfProperty(std::string_view name) const;

  // Whether `text` holds all the values.
  bool IsText() const { return listed || type < JsonType::kArray; }
};

// A value of a shape belongs to one of its variants.
using Shape = std::vector<Variant>;

// Every value of a schema's shape is valid under it. Some valid values are left out, such as properties that it does
// not mention. A shape may have no value.
class Shapes {
 public:
  static constexpr ShapeId kAny = 0;
  static constexpr ShapeId kNone = 1;

  Shapes();

  // A keyword that cannot be enforced is refused by name if `strict`, and otherwise left out. `field` names the schema
  // in errors.
  StatusOr<ShapeId> Read(const nlohmann::ordered_json& schema, bool strict, const std::string& field);

  const Shape& operator[](ShapeId id) const { return shapes_[id]; }
  int size() const { return static_cast<int>(shapes_.size()); }

  // The shapes that the property `name` has in the objects of `object`.
  std::vector<ShapeId> OfProperty(ShapeId object, std::string_view name) const;

 private:
  friend class SchemaReader;

  std::vector<Shape> shapes_;
  int64_t parts_ = 0;
  StepBudget budget_{kMaxAutomatonSteps};
};

}  // namespace caravan::text::grammar
