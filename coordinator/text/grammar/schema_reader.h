// Reads one schema into shapes. Its work is in two files: schema.cc follows references and combinations, and
// schema_keywords.cc reads the keywords of each type.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/text/grammar/numbers.h"
#include "coordinator/text/grammar/schema.h"
#include "coordinator/text/json.h"

namespace caravan::text::grammar {

class SchemaReader {
 public:
  SchemaReader(Shapes& shapes, const Json& root, bool strict, const std::string& field)
      : shapes_(shapes), root_(root), strict_(strict), field_(field) {}

  StatusOr<ShapeId> Read();

 private:
  // Looking through this many keywords, or names in a list, counts as a part.
  static constexpr size_t kEntriesPerPart = 16;

  // Subschemas that one value must all satisfy. Nothing is merged: each keyword is looked for in all of them.
  using Parts = std::vector<const Json*>;

  // One combination of the anyOf and oneOf options of some subschemas.
  struct Branch {
    Parts parts;
    std::vector<std::pair<const Json*, int>> picks;  // the subschemas with a oneOf, and the option taken
    bool incomplete = false;                         // something that may declare properties was left out
    size_t first_variant = 0;                        // its variants in the shape
    size_t end_variant = 0;
  };

  struct Pattern {
    const Json* part;
    const Json* schema;
    Language names;
  };

  // schema.cc
  ShapeId ShapeOf(const Parts& given);
  const Json* Resolve(const Json& reference);
  void Narrow(std::vector<Branch>& branches, const Json& schema, int depth);
  bool Choose(std::vector<Branch>& branches, const Json& schema, const char* keyword, int depth);
  void CheckOneOf(ShapeId id, const std::vector<Branch>& branches);
  bool Excludes(const Variant& made, const Variant& other, int depth);
  void CheckDistinct(ShapeId id, size_t index, const Json& schema);
  void Unenforced(const Json& schema, std::string_view keyword, std::string_view reason);
  bool Count(size_t parts);

  // schema_keywords.cc
  void AddVariants(const Branch& branch, ShapeId id, Shape& shape);
  unsigned Types(const Parts& parts);
  void AddConstants(const Parts& parts, const Parts& constants, unsigned types, Shape& shape);
  void ReadCounts(const Parts& parts, const char* least, const char* most, int& min, int& max);
  StatusOr<Language> Compile(const std::string& pattern);
  Language Strings(const Parts& parts, bool with_formats);
  NumberRange Range(const Parts& parts, bool integer);
  Variant Numbers(const Parts& parts, bool integer);
  Variant Arrays(const Parts& parts);
  Variant Objects(const Branch& branch);
  Language Names(const Parts& parts);
  std::vector<Pattern> Patterns(const Parts& parts, Parts& unreadable);
  StepBudget ForOneKeyword() { return StepBudget(kMaxAutomatonSteps / 5, &shapes_.budget_); }

  Shapes& shapes_;
  const Json& root_;
  bool strict_;
  const std::string& field_;
  Status status_;

  std::map<Parts, ShapeId> ids_;
  std::vector<std::pair<ShapeId, Parts>> unread_;
  std::map<std::string, const Json*> references_;
  std::map<std::string, StatusOr<Language>> patterns_;
  std::map<std::string, std::optional<Language>> numbers_;

  // These can be checked only once every shape is known.
  std::vector<std::pair<ShapeId, std::vector<Branch>>> one_ofs_;
  std::vector<std::tuple<ShapeId, size_t, const Json*>> distinct_arrays_;
};

}  // namespace caravan::text::grammar
