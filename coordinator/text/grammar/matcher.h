// Follows an output through a grammar, in all the ways that it can be read.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/grammar/grammar.h"

namespace caravan::grammar {

struct Frame;

// One reading: a stack of rules that can all be matched to their ends. Stacks share their frames, which never change
// once they are handed out. Null is a reading that is complete.
using Thread = std::shared_ptr<const Frame>;
using Threads = std::vector<Thread>;

// The members that a set has had, latest first.
struct Taken {
  int part;  // or -1 for one with a name of its own
  std::string name;
  std::shared_ptr<const Taken> earlier;
};

struct Frame {
  const Rule* rule;
  Thread parent;
  int depth = 0;     // how many lists and sets are open
  int position = 0;  // a sequence's next part, or where a list or a set is in an item
  int count = 0;     // the items of a list or a set
  int missing = 0;   // a set's required members still to come
  std::shared_ptr<const Taken> taken;

  Cursor cursor;
  std::optional<std::string> name;  // the bytes so far, if this text names a member of the set that is its parent

  // Readings that come to one choice at one place share it, which keeps their number small.
  Threads more_parents;
};

// What can come next.
struct Frontier {
  Threads terminals;  // whose rules are kText, kControl or kFree
  bool can_end = false;
};

// Thread-safe. `grammar` must outlive it, and all threads.
class Matcher {
 public:
  explicit Matcher(const Grammar& grammar) : grammar_(grammar) {}

  // None if nothing matches the sequence.
  Threads Start(RuleId sequence) const;

  // None if the symbol cannot come next.
  Threads Step(const Threads& threads, Symbol symbol) const;
  Threads Step(Threads threads, std::string_view bytes) const;

  Frontier Expand(const Threads& threads) const;
  bool CanEnd(const Threads& threads) const;

  // The reading after `text`, a terminal, if it can end once it has read `bytes` more, which its lexeme accepts.
  static std::optional<Thread> Leave(const Frame& text, std::string_view bytes);

  // The rests of the names that `text`, which is a name, must differ from, and so far does not.
  static std::vector<std::string_view> Rivals(const Frame& text);

  // Whether a name can go on in so many ways, even after any token, that its rivals cannot use them up.
  static bool HasWaysToSpare(const Lexeme& name, const Cursor& cursor);

 private:
  const Grammar& grammar_;
};

}  // namespace caravan::grammar
