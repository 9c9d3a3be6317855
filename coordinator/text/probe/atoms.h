// Rendered text is compared in atoms, so that a common prefix or suffix never ends inside a tag or a word.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/tokenizer.h"

namespace caravan::text {

struct Atom {
  enum class Kind {
    kTag,     // a control token, <tag> or [TAG]
    kSpace,   // a run of whitespace
    kId,      // the id of a sample call
    kNumber,  // a run of digits
    kWord,    // a run of letters, digits and underscores
    kOther,   // any other character
  };

  // All ids are equal, and so are all numbers, since they differ from call to call.
  bool operator==(const Atom& other) const {
    return kind == other.kind && (kind == Kind::kId || kind == Kind::kNumber || text == other.text);
  }

  Kind kind;
  std::string text;
};

using Atoms = std::vector<Atom>;
using AtomSpan = std::span<const Atom>;

Atoms SplitIntoAtoms(std::string_view text, const Tokenizer& tokenizer);
std::string JoinAtoms(AtomSpan atoms);

// These return a number of atoms.
size_t CommonPrefix(AtomSpan a, AtomSpan b);
size_t CommonSuffix(AtomSpan a, AtomSpan b);

// These remove whitespace.
AtomSpan TrimStart(AtomSpan atoms);
AtomSpan TrimEnd(AtomSpan atoms);
inline AtomSpan Trim(AtomSpan atoms) { return TrimStart(TrimEnd(atoms)); }

// Returns the position just after the last atom of this kind, or 0 if there is none.
size_t EndOfLast(Atom::Kind kind, AtomSpan atoms);

}  // namespace caravan::text
