// Matches an output against a grammar incrementally, keeping every possible parse.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/grammar/grammar.h"

namespace caravan::text::grammar {

struct Frame;

// One possible parse is a stack of rules that can all be matched to their ends. Stacks share their frames, which never
// change once they are handed out. A null stack is a complete parse.
using Stack = std::shared_ptr<const Frame>;
using Stacks = std::vector<Stack>;

// The members that a set has had, latest first.
struct TakenMember {
  int part;  // or -1 for one with a name of its own
  std::string name;
  std::shared_ptr<const TakenMember> earlier;
};

struct Frame {
  const Rule* rule;
  Stack parent;
  int depth = 0;     // how many lists and sets are open
  int position = 0;  // a sequence's next part, or where a list or a set is in an item
  int count = 0;     // the items of a list or a set
  int missing = 0;   // a set's required members still to come
  std::shared_ptr<const TakenMember> taken;

  Cursor cursor;
  std::optional<std::string> name;  // the bytes so far, if this text names a member of the set that is its parent

  // Stacks that enter the same choice at the same position share its frame, which keeps their number small.
  Stacks more_parents;
};

// What can come next.
struct Frontier {
  Stacks terminals;  // whose rules are kText, kControl or kFree
  bool can_end = false;
};

// Thread-safe. `grammar` must outlive it, and all stacks.
class Matcher {
 public:
  explicit Matcher(const Grammar& grammar) : grammar_(grammar) {}

  // Returns no stack if nothing matches the sequence.
  Stacks Start(RuleId sequence) const;

  // These return no stack if the symbol or the bytes cannot come next.
  Stacks Step(const Stacks& stacks, Symbol symbol) const;
  Stacks Step(Stacks stacks, std::string_view bytes) const;

  Frontier Expand(const Stacks& stacks) const;
  bool CanEnd(const Stacks& stacks) const;

  // Returns the stack after the terminal `text` has read `bytes` more and ended, or nullopt if it then spells a name
  // that is taken. Its lexeme must accept the bytes.
  static std::optional<Stack> Leave(const Frame& text, std::string_view bytes);

  // `text` is the start of a member's name. Returns the suffixes that would make it a name that is taken.
  static std::vector<std::string_view> TakenSuffixes(const Frame& text);

  // Whether a name can go on in so many ways, even after any token, that they cannot all be taken.
  static bool HasSpareNames(const Lexeme& name, const Cursor& cursor);

 private:
  const Grammar& grammar_;
};

}  // namespace caravan::text::grammar
