#include "coordinator/text/grammar/matcher.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/status.h"

namespace caravan::text::grammar {
namespace {

using enum Rule::Kind;
using Names = std::vector<std::string_view>;

// The position within a list or a set. kAfterName + i means that a name matching `others[i]` was just read.
enum : int { kBetweenItems, kBeforeItem, kAfterName };

constexpr Symbol kAnySymbol = -1;
constexpr Symbol kNoSymbol = -2;

Stack NewStack(Frame frame) { return std::make_shared<const Frame>(std::move(frame)); }

// Returns the suffixes that would complete `prefix` to a name that is reserved or already used.
Names SuffixesOfTakenNames(const Frame& set, std::string_view prefix) {
  Names suffixes;
  const auto add = [&](std::string_view name) {
    if (name.starts_with(prefix)) suffixes.push_back(name.substr(prefix.size()));
  };
  for (const std::string& name : set.rule->reserved) add(name);
  for (const TakenMember* taken = set.taken.get(); taken != nullptr; taken = taken->earlier.get()) {
    if (taken->part < 0) add(taken->name);
  }
  return suffixes;
}

// Whether the text can go on to an end that is none of `suffixes`.
bool CanDiffer(const Lexeme& lexeme, const Cursor& cursor, const Names& suffixes) {
  if (suffixes.empty() || (lexeme.CanEnd(cursor) && std::count(suffixes.begin(), suffixes.end(), "") == 0)) return true;
  for (int offset = 0; offset < kFirstControl; ++offset) {
    const auto byte = static_cast<char>('a' + offset);  // letters are the likeliest to do
    Cursor next = cursor;
    if (!lexeme.Advance(next, byte)) continue;
    Names shorter;
    for (const std::string_view rest : suffixes) {
      if (rest.starts_with(byte)) shorter.push_back(rest.substr(1));
    }
    if (CanDiffer(lexeme, next, shorter)) return true;
  }
  return false;
}

// Whether a name that begins with `prefix` can become one that `set` does not rule out.
bool CanBeNew(const Lexeme& name, const Cursor& cursor, std::string_view prefix, const Frame& set) {
  return Matcher::HasSpareNames(name, cursor) || CanDiffer(name, cursor, SuffixesOfTakenNames(set, prefix));
}

// Computes the epsilon closure: the terminals that stacks reach without input. It enters only rules that can be matched
// to their ends, so no stack is a dead end, and it skips rules that cannot begin with `symbol`.
class Expansion {
 public:
  Expansion(const Grammar& grammar, Symbol symbol) : grammar_(grammar), symbol_(std::min(symbol, kFirstControl)) {}

  Frontier Run(const Stacks& stacks) && {
    for (const Stack& stack : stacks) Resume(stack);
    return std::move(frontier_);
  }

 private:
  bool CanBegin(const Rule& rule) const { return symbol_ == kAnySymbol || (symbol_ >= 0 && rule.first[symbol_]); }

  bool CanFollow(const Lexeme& lexeme) const {
    return !lexeme.closer || symbol_ < 0 || symbol_ == kFirstControl ||
           symbol_ == static_cast<unsigned char>(*lexeme.closer);
  }

  bool IsOpen(RuleId id, int depth) const {
    return (grammar_[id].nullable || CanBegin(grammar_[id])) && grammar_.Fits(id, depth);
  }

  void Enter(RuleId id, const Stack& parent, int depth) {
    if (!IsOpen(id, depth)) return;
    const Rule& rule = grammar_[id];
    if (rule.kind == kText && !CanBegin(rule)) return Resume(parent);
    if (rule.kind == kSequence) return Continue(rule, 0, parent, depth);
    if (rule.kind == kChoice) return Choose(rule, parent, depth);
    const auto missing = static_cast<int>(std::count(rule.required.begin(), rule.required.end(), true));
    const bool nests = rule.kind == kList || rule.kind == kSet;
    Resume(NewStack({.rule = &rule, .parent = parent, .depth = depth + (nests ? 1 : 0), .missing = missing}));
  }

  void Resume(const Stack& stack) {
    if (stack == nullptr) {
      frontier_.can_end = true;
      return;
    }
    const Frame& frame = *stack;
    switch (frame.rule->kind) {
      case kText:
        frontier_.terminals.push_back(stack);
        if (!CanFollow(frame.rule->lexeme) || !frame.rule->lexeme.CanEnd(frame.cursor)) return;
        if (const std::optional<Stack> after = Matcher::Leave(frame, "")) Resume(*after);
        return;
      case kControl:
        return frontier_.terminals.push_back(stack);
      case kFree:
        frontier_.terminals.push_back(stack);
        return Resume(frame.parent);
      case kSequence:
        return Continue(*frame.rule, frame.position, frame.parent, frame.depth);
      case kChoice:
        if (!left_.insert(stack).second) return;
        for (const Stack& parent : frame.more_parents) Resume(parent);
        return Resume(frame.parent);
      case kList:
      case kSet:
        return frame.position == kBetweenItems ? BetweenItems(frame)
               : frame.position == kBeforeItem ? BeginItem(frame)
                                               : AfterName(frame);
    }
  }

  void Continue(const Rule& sequence, int position, const Stack& parent, int depth) {
    if (position == std::ssize(sequence.parts)) return Resume(parent);
    const RuleId part = sequence.parts[position];
    if (!IsOpen(part, depth)) return;
    const bool last = position + 1 == std::ssize(sequence.parts);
    Enter(part, last ? parent : NewStack({&sequence, parent, depth, position + 1}), depth);
  }

  void Choose(const Rule& choice, const Stack& parent, int depth) {
    if (choice.parts.size() == 1) return Enter(choice.parts[0], parent, depth);
    std::shared_ptr<Frame>& shared = entered_[{&choice, depth}];
    // A choice that can be empty may have been left already.
    if (shared != nullptr && !choice.nullable) return shared->more_parents.push_back(parent);
    const Stack frame = shared = std::make_shared<Frame>(Frame{&choice, parent, depth});
    for (const RuleId part : choice.parts) Enter(part, frame, depth);
  }

  void BetweenItems(const Frame& frame) {
    const Rule& rule = *frame.rule;
    const RuleId lead = frame.count == 0 ? rule.opening : rule.separator;
    if (frame.count < rule.max && IsOpen(lead, frame.depth)) {
      bool any = false;
      ForEachItem(frame, [&](int /*index*/, RuleId /*item*/) { return !(any = true); });
      Frame before_item = frame;
      before_item.position = kBeforeItem;
      if (any) Enter(lead, NewStack(std::move(before_item)), frame.depth);
    }
    if (frame.count >= rule.min && frame.missing == 0) Resume(frame.parent);
  }

  void BeginItem(const Frame& frame) {
    const Rule& rule = *frame.rule;
    ForEachItem(frame, [&](int index, RuleId item) {
      if (!IsOpen(item, frame.depth)) return true;
      Frame after = frame;
      after.position = kBetweenItems;
      ++after.count;
      if (const int other = index - static_cast<int>(rule.parts.size()); other >= 0) {
        after.position = kAfterName + other;
        Resume(NewStack({.rule = &grammar_[item], .parent = NewStack(std::move(after)), .name = ""}));
        return true;
      }
      if (rule.kind == kSet) {
        after.missing -= rule.required[index] ? 1 : 0;
        after.taken = std::make_shared<const TakenMember>(TakenMember{index, "", frame.taken});
      }
      Enter(item, NewStack(std::move(after)), frame.depth);
      return true;
    });
  }

  void AfterName(const Frame& frame) {
    Frame after = frame;
    after.position = kBetweenItems;
    Enter(frame.rule->others[frame.position - kAfterName].value, NewStack(std::move(after)), frame.depth);
  }

  // Calls `visit` with each item that may come next, while it returns true. A set's others are numbered after its
  // parts, and given by their names.
  template <class Visit>
  void ForEachItem(const Frame& frame, const Visit& visit) const {
    const Rule& rule = *frame.rule;
    const auto parts = static_cast<int>(rule.parts.size());
    if (rule.kind == kList) {
      const int index = std::min(frame.count, parts - 1);
      if (grammar_.Fits(rule.parts[index], frame.depth)) visit(index, rule.parts[index]);
      return;
    }
    const bool has_room = frame.count + frame.missing < rule.max;
    std::vector<bool> used(parts);
    for (const TakenMember* taken = frame.taken.get(); parts > 0 && taken != nullptr; taken = taken->earlier.get()) {
      if (taken->part >= 0) used[taken->part] = true;
    }
    for (int i = 0; i < parts; ++i) {
      const bool allowed = !used[i] && (has_room || rule.required[i]) && grammar_.Fits(rule.parts[i], frame.depth);
      if (allowed && !visit(i, rule.parts[i])) return;
    }
    for (int i = 0; has_room && i < std::ssize(rule.others); ++i) {
      const Rule::Other& other = rule.others[i];
      const bool allowed = grammar_.Fits(other.name, frame.depth) && grammar_.Fits(other.value, frame.depth) &&
                           CanBeNew(grammar_[other.name].lexeme, {}, "", frame);
      if (allowed && !visit(parts + i, other.name)) return;
    }
  }

  const Grammar& grammar_;
  Symbol symbol_;
  Frontier frontier_;
  absl::flat_hash_map<std::pair<const Rule*, int>, std::shared_ptr<Frame>> entered_;
  absl::flat_hash_set<Stack> left_;
};

}  // namespace

Stacks Matcher::Start(RuleId sequence) const {
  CARAVAN_CHECK(grammar_[sequence].kind == kSequence);
  return grammar_.Fits(sequence, 0) ? Stacks{NewStack({&grammar_[sequence]})} : Stacks();
}

Stacks Matcher::Step(const Stacks& stacks, Symbol symbol) const {
  Stacks next;
  const bool is_byte = symbol < kFirstControl;
  const Frontier frontier = Expansion(grammar_, symbol).Run(stacks);
  for (const Stack& terminal : frontier.terminals) {
    const Rule& rule = *terminal->rule;
    const bool listed = std::count(rule.tokens.begin(), rule.tokens.end(), symbol - kFirstControl) > 0;
    if (rule.kind == kControl && listed) next.push_back(terminal->parent);
    if (rule.kind == kFree && !listed) next.push_back(terminal);
    Cursor cursor = terminal->cursor;
    if (rule.kind != kText || !is_byte || !rule.lexeme.Advance(cursor, static_cast<char>(symbol))) continue;
    Frame frame = *terminal;
    frame.cursor = cursor;
    if (frame.name) *frame.name += static_cast<char>(symbol);
    if (frame.name && !CanBeNew(rule.lexeme, cursor, *frame.name, *frame.parent)) continue;
    next.push_back(NewStack(std::move(frame)));
  }
  return next;
}

Stacks Matcher::Step(Stacks stacks, std::string_view bytes) const {
  for (const char byte : bytes) stacks = Step(stacks, static_cast<unsigned char>(byte));
  return stacks;
}

Frontier Matcher::Expand(const Stacks& stacks) const { return Expansion(grammar_, kAnySymbol).Run(stacks); }

bool Matcher::CanEnd(const Stacks& stacks) const { return Expansion(grammar_, kNoSymbol).Run(stacks).can_end; }

std::optional<Stack> Matcher::Leave(const Frame& text, std::string_view bytes) {
  if (!text.name) return text.parent;
  Frame set = *text.parent;
  std::string name = *text.name + std::string(bytes);
  const Names suffixes = SuffixesOfTakenNames(set, name);
  if (std::count(suffixes.begin(), suffixes.end(), "") > 0) return std::nullopt;
  set.taken = std::make_shared<const TakenMember>(TakenMember{-1, std::move(name), set.taken});
  return NewStack(std::move(set));
}

Names Matcher::TakenSuffixes(const Frame& text) { return SuffixesOfTakenNames(*text.parent, *text.name); }

bool Matcher::HasSpareNames(const Lexeme& name, const Cursor& cursor) {
  constexpr int kAmpleRoom = 512;
  return name.language.max - cursor.length >= kAmpleRoom && name.language.automaton->IsFreeRun();
}

}  // namespace caravan::text::grammar
