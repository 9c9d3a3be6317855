#include "coordinator/text/grammar/grammar.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace caravan::text::grammar {

using enum Rule::Kind;

RuleId Grammar::Add(Rule rule) {
  if (rule.kind == kText && !rule.lexeme.language.empty()) {
    rule.nesting = 0;
    rule.nullable = rule.lexeme.CanEnd({});
    for (Symbol byte = 0; byte < kFirstControl; ++byte) {
      Cursor cursor;
      rule.first[byte] = rule.lexeme.Advance(cursor, static_cast<char>(byte));
    }
  } else if (rule.kind == kControl) {
    rule.nesting = 0;
    rule.first.set(kFirstControl);
  } else if (rule.kind == kFree || rule.kind == kList || rule.kind == kSet) {
    if (rule.kind == kFree) rule.nesting = 0;
    rule.nullable = true;
    rule.first.set();
  }
  if (!rule.others.empty()) rule.max = std::min(rule.max, static_cast<int>(rule.parts.size()) + kMaxOtherMembers);
  for (Rule::Other& other : rule.others) {
    if (rule.min == 0 || rule.min > rule.max) break;
    const Language& names = rules_[other.name].lexeme.language;
    const auto reserved = static_cast<int>(rule.reserved.size());
    other.capacity = std::max(0, names.automaton->CountWords(names.min, names.max, rule.min + reserved) - reserved);
  }
  rules_.push_back(std::move(rule));
  return static_cast<RuleId>(rules_.size()) - 1;
}

RuleId Grammar::Text(Lexeme lexeme) { return Add({.kind = kText, .lexeme = std::move(lexeme)}); }
RuleId Grammar::Free(std::vector<TokenId> but) { return Add({.kind = kFree, .tokens = std::move(but)}); }
RuleId Grammar::Sequence(std::vector<RuleId> parts) { return Add({.kind = kSequence, .parts = std::move(parts)}); }
RuleId Grammar::Choice(std::vector<RuleId> parts) { return Add({.kind = kChoice, .parts = std::move(parts)}); }

RuleId Grammar::Control(TokenId token) {
  std::vector<TokenId> tokens = {token};
  return Add({.kind = kControl, .tokens = std::move(tokens)});
}

void Grammar::Analyze() {
  for (bool changed = true; changed;) {
    changed = false;
    for (Rule& rule : rules_) {
      if (const int nesting = Nesting(rule); nesting < rule.nesting && nesting <= kMaxNesting) {
        rule.nesting = nesting;
        changed = true;
      }
      if (rule.kind == kSequence || rule.kind == kChoice) changed |= UpdateBeginning(rule);
    }
  }
}

int Grammar::Nesting(const Rule& rule) const {
  const auto deepest_of_first = [&](size_t count) {
    int nesting = 0;
    for (size_t i = 0; i < std::min(count, rule.parts.size()); ++i)
      nesting = std::max(nesting, rules_[rule.parts[i]].nesting);
    return nesting;
  };
  if (rule.min > rule.max) return kUnbounded;
  if (rule.kind == kSequence) return deepest_of_first(rule.parts.size());
  if (rule.kind == kList) return 1 + deepest_of_first(rule.min);
  if (rule.kind == kSet) return 1 + NestingOfMembers(rule);
  int nesting = rule.nesting;
  for (const RuleId part : rule.parts) nesting = std::min(nesting, rules_[part].nesting);
  return nesting;
}

// The shallowest match has the required members, and then the shallowest others until the set has `min` members.
int Grammar::NestingOfMembers(const Rule& set) const {
  int nesting = 0;
  int count = 0;
  std::vector<std::pair<int, int>> spare;  // a nesting, and how many members have it
  for (size_t i = 0; i < set.parts.size(); ++i) {
    if (set.required[i]) {
      nesting = std::max(nesting, rules_[set.parts[i]].nesting);
      ++count;
    } else if (set.min > 0) {
      spare.emplace_back(rules_[set.parts[i]].nesting, 1);
    }
  }
  if (count > set.max) return kUnbounded;
  for (const Rule::Other& other : set.others) {
    if (other.capacity > 0) spare.emplace_back(rules_[other.value].nesting, other.capacity);
  }
  std::sort(spare.begin(), spare.end());
  for (size_t i = 0; count < set.min; count += spare[i++].second) {
    if (i == spare.size()) return kUnbounded;
    nesting = std::max(nesting, spare[i].first);
  }
  return nesting;
}

// Says whether anything changed.
bool Grammar::UpdateBeginning(Rule& rule) const {
  const auto before = std::pair(rule.first, rule.nullable);
  rule.nullable = rule.kind == kSequence;
  for (const RuleId id : rule.parts) {
    const Rule& part = rules_[id];
    rule.first |= part.first;
    if (rule.kind == kChoice) rule.nullable |= part.nullable;
    if (rule.kind == kSequence && !part.nullable) {
      rule.nullable = false;
      break;
    }
  }
  return before != std::pair(rule.first, rule.nullable);
}

size_t Grammar::Bytes() const {
  size_t bytes = rules_.capacity() * sizeof(Rule);
  absl::flat_hash_set<const Automaton*> counted;
  for (const Rule& rule : rules_) {
    const Automaton* automaton = rule.lexeme.language.automaton.get();
    bytes += rule.parts.capacity() * sizeof(RuleId) + (counted.insert(automaton).second ? automaton->bytes() : 0);
  }
  return bytes;
}

}  // namespace caravan::text::grammar
