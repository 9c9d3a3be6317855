// A pattern becomes a graph whose nodes each stand for the rest of the string. A state of the automaton is a Boolean
// formula over the nodes that read a character, and an edge is its derivative, so looking ahead is only And and Not.
#include "coordinator/text/grammar/regex.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "coordinator/text/grammar/regex_syntax.h"

namespace caravan::text::grammar {
namespace {

bool Contains(const Characters& set, char32_t character) {
  const auto range = std::partition_point(set.begin(), set.end(), [&](const auto& r) { return r.second < character; });
  return range != set.end() && range->first <= character;
}

class Compiler {
 public:
  explicit Compiler(StepBudget& budget) : budget_(budget) {
    Intern(Operator::kOr, {});
    Intern(Operator::kAnd, {});
  }

  std::optional<Automaton> Compile(const Regex& regex) {
    const Regex any = {.kind = Regex::Kind::kCharacters, .characters = {{0, kLastCharacter}}};
    const Regex skipped = {.kind = Regex::Kind::kRepeat, .parts = {any}, .max = kUnbounded};
    const int start = Expand(Build(skipped, Build(regex, kMatched)), /*at_begin=*/true);
    const std::vector<Automaton::Edge> ranges = CharacterRanges();
    const auto describe = [&](int64_t state, std::vector<Automaton::Edge>& edges) {
      absl::flat_hash_map<int64_t, int> derivatives;
      for (const auto& [first, last, example] : ranges) {
        const auto [entry, added] = derivatives.try_emplace(example);
        if (added) entry->second = Derive(static_cast<int>(state), static_cast<char32_t>(example));
        if (entry->second != kFalse) edges.push_back({first, last, entry->second});
      }
      Spend(ranges.size());
      return formulas_[state].accepts;
    };
    std::optional<Automaton> automaton = Automaton::Explore(start, describe, budget_);
    return failed_ ? std::nullopt : std::move(automaton);
  }

 private:
  struct Node {
    enum Kind { kRead, kEither, kBegin, kEnd, kAhead, kNotAhead, kAnything } kind;
    int next = 0;
    int other = 0;  // the second branch of kEither, or the pattern of a lookahead
    const Characters* characters = nullptr;
  };

  enum class Operator { kOr, kAnd, kNot, kRead, kEnd };

  struct Formula {
    Operator op;
    std::vector<int> parts;  // formulas, or the node that reads
    bool accepts;
  };

  static constexpr int kMatched = 0;  // a node
  static constexpr int kFalse = 0;    // formulas
  static constexpr int kTrue = 1;
  static constexpr int kMaxNesting = 256;

  bool Spend(size_t steps) { return !(failed_ = failed_ || !budget_.Spend(steps)); }

  int Add(const Node& node) {
    nodes_.push_back(node);
    return static_cast<int>(nodes_.size()) - 1;
  }

  // The node for `regex` followed by `next`.
  int Build(const Regex& regex, int next) {
    if (!Spend(2)) return next;
    switch (regex.kind) {
      case Regex::Kind::kCharacters:
        sets_.insert(&regex.characters);
        return Add({Node::kRead, next, 0, &regex.characters});
      case Regex::Kind::kSequence:
        for (auto part = regex.parts.rbegin(); part != regex.parts.rend(); ++part) next = Build(*part, next);
        return next;
      case Regex::Kind::kChoice: {
        int node = Build(regex.parts[0], next);
        for (size_t i = 1; i < regex.parts.size(); ++i) node = Add({Node::kEither, node, Build(regex.parts[i], next)});
        return node;
      }
      case Regex::Kind::kRepeat:
        return BuildRepeat(regex, next);
      case Regex::Kind::kBegin:
        return Add({Node::kBegin, next});
      case Regex::Kind::kEnd:
        return Add({Node::kEnd, next});
      case Regex::Kind::kAhead:
        return Add({Node::kAhead, next, Build(regex.parts[0], kMatched)});
      case Regex::Kind::kNotAhead:
        return Add({Node::kNotAhead, next, Build(regex.parts[0], kMatched)});
    }
    return next;
  }

  int BuildRepeat(const Regex& regex, int next) {
    const Regex& body = regex.parts[0];
    int node = next;
    if (regex.max == kUnbounded) {
      node = Add({Node::kEither, next});
      const int again = Build(body, node);
      nodes_[node].other = again;
    } else {
      for (int i = regex.min; i < regex.max && !failed_; ++i) node = Add({Node::kEither, next, Build(body, node)});
    }
    for (int i = 0; i < regex.min && !failed_; ++i) node = Build(body, node);
    return node;
  }

  // Divides Unicode into ranges wherever a character set begins or ends. Ranges that belong to the same sets share one
  // `target`, which is a representative character.
  std::vector<Automaton::Edge> CharacterRanges() {
    std::set<Characters> sets;
    for (const Characters* set : sets_) sets.insert(*set);
    std::set<char32_t> cuts = {0xD800, 0xE000};
    for (const Characters& set : sets) {
      for (const auto& [first, last] : set) cuts.insert({first, last + 1});
    }
    std::vector<Automaton::Edge> ranges;
    std::map<std::vector<bool>, char32_t> examples;
    char32_t first = 0;
    for (const char32_t end : cuts) {
      if (end > first && (first < 0xD800 || first >= 0xE000) && Spend(sets.size())) {
        std::vector<bool> memberships;
        for (const Characters& set : sets) memberships.push_back(Contains(set, first));
        ranges.push_back({first, end - 1, examples.emplace(memberships, first).first->second});
      }
      first = end;
    }
    return ranges;
  }

  int Intern(Operator op, std::vector<int> parts) {
    const auto [entry, added] = numbers_.try_emplace(std::pair(op, parts), static_cast<int>(formulas_.size()));
    if (!added) return entry->second;
    const auto accepts = [&](int part) { return formulas_[part].accepts; };
    const bool result = op == Operator::kOr    ? std::any_of(parts.begin(), parts.end(), accepts)
                        : op == Operator::kAnd ? std::all_of(parts.begin(), parts.end(), accepts)
                        : op == Operator::kNot ? !accepts(parts[0])
                                               : op == Operator::kEnd;
    formulas_.push_back({op, std::move(parts), result});
    return entry->second;
  }

  int Join(Operator op, const std::vector<int>& given) {
    const int decisive = op == Operator::kOr ? kTrue : kFalse;
    std::vector<int> parts;
    for (const int part : given) {
      if (part == decisive) return decisive;
      const Formula& formula = formulas_[part];
      formula.op == op ? void(parts.insert(parts.end(), formula.parts.begin(), formula.parts.end()))
                       : parts.push_back(part);
    }
    Spend(parts.size());
    std::sort(parts.begin(), parts.end());
    parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
    return parts.size() == 1 ? parts[0] : Intern(op, std::move(parts));
  }

  int Not(int formula) { return formula <= kTrue ? kTrue - formula : Intern(Operator::kNot, {formula}); }

  // Returns the formula for a node's epsilon closure.
  int Expand(int start, bool at_begin, int nesting = 0) {
    if (const auto known = expansions_.find(std::pair(start, at_begin)); known != expansions_.end())
      return known->second;
    failed_ |= nesting > kMaxNesting;  // as in a loop that only looks ahead
    std::vector<int> parts;
    absl::flat_hash_set<int> seen;
    for (std::vector<int> pending = {start}; !pending.empty() && Spend(1);) {
      const int index = pending.back();
      pending.pop_back();
      if (!seen.insert(index).second) continue;
      const Node& node = nodes_[index];
      const auto provided = [&](int condition) {
        parts.push_back(Join(Operator::kAnd, {condition, Expand(node.next, at_begin, nesting + 1)}));
      };
      if (node.kind == Node::kAnything) parts.push_back(kTrue);
      if (node.kind == Node::kRead) parts.push_back(Intern(Operator::kRead, {index}));
      if (node.kind == Node::kEither) pending.insert(pending.end(), {node.next, node.other});
      if (node.kind == Node::kBegin && at_begin) pending.push_back(node.next);
      if (node.kind == Node::kEnd) provided(Intern(Operator::kEnd, {}));
      if (node.kind == Node::kAhead) provided(Expand(node.other, at_begin, nesting + 1));
      if (node.kind == Node::kNotAhead) provided(Not(Expand(node.other, at_begin, nesting + 1)));
    }
    const int formula = Join(Operator::kOr, parts);
    return expansions_[{start, at_begin}] = formula;
  }

  int Derive(int index, char32_t character, int nesting = 0) {
    const Formula& formula = formulas_[index];
    failed_ |= nesting > kMaxNesting;
    if (!Spend(1) || formula.op == Operator::kEnd) return kFalse;
    if (formula.op == Operator::kRead) {
      const Node& node = nodes_[formula.parts[0]];
      return Contains(*node.characters, character) ? Expand(node.next, /*at_begin=*/false) : kFalse;
    }
    std::vector<int> parts;
    for (const int part : formula.parts) parts.push_back(Derive(part, character, nesting + 1));
    return formula.op == Operator::kNot ? Not(parts[0]) : Join(formula.op, parts);
  }

  StepBudget& budget_;
  bool failed_ = false;
  std::vector<Node> nodes_ = {{Node::kAnything}};
  absl::flat_hash_set<const Characters*> sets_;
  std::deque<Formula> formulas_;
  absl::flat_hash_map<std::pair<Operator, std::vector<int>>, int> numbers_;
  absl::flat_hash_map<std::pair<int, bool>, int> expansions_;
};

// Finds the repeat in a pattern such as ^[a-z]{3,200}$, whose counts can be checked as a length instead.
Regex* WholeRun(Regex& regex) {
  using enum Regex::Kind;
  std::vector<Regex>& parts = regex.parts;
  const bool is_run = regex.kind == kSequence && parts.size() == 3 && parts[0].kind == kBegin &&
                      parts[1].kind == kRepeat && parts[1].parts[0].kind == kCharacters && parts[2].kind == kEnd;
  return is_run ? &parts[1] : nullptr;
}

}  // namespace

StatusOr<Language> CompileRegex(std::string_view pattern, StepBudget& budget) {
  if (pattern.size() > kMaxPatternBytes) return Invalid("it has over {} bytes", kMaxPatternBytes);
  const auto too_large = [] {
    return Invalid("its automaton has over {} states, or takes too long to build", kMaxStates);
  };
  if (!budget.Spend(pattern.size())) return too_large();
  ASSIGN_OR_RETURN(Regex regex, ParseRegex(pattern, budget));
  Language lengths;
  if (Regex* run = WholeRun(regex)) {
    lengths.min = std::exchange(run->min, 0);
    lengths.max = std::exchange(run->max, kUnbounded);
  }
  std::optional<Automaton> automaton = Compiler(budget).Compile(regex);
  std::optional<Language> language =
      automaton ? lengths.And(Language::Of(*std::move(automaton)), budget) : std::nullopt;
  if (!language) return too_large();
  return *std::move(language);
}

Language Matching(std::string_view pattern) {
  StepBudget budget(kUnbounded);
  StatusOr<Language> language = CompileRegex(fmt::format("^(?:{})$", pattern), budget);
  CARAVAN_CHECK(language.ok());
  return *std::move(language);
}

}  // namespace caravan::text::grammar
