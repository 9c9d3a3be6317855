// Sets of strings, as deterministic automata over Unicode characters.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace caravan::text::grammar {

// This exceeds every length and count, and adding two of them does not overflow.
inline constexpr int kUnbounded = std::numeric_limits<int>::max() / 4;

inline constexpr int kMaxStates = 50'000;
inline constexpr char32_t kLastCharacter = 0x10FFFF;

// A step budget bounds the time that building automata takes. A step is some tens of nanoseconds.
class StepBudget {
 public:
  // Steps that are spent here are also taken from `parent`.
  explicit StepBudget(int64_t steps, StepBudget* parent = nullptr) : left_(steps), parent_(parent) {}

  // Returns false once this budget or its parent is used up.
  bool Spend(size_t steps) {
    left_ -= static_cast<int64_t>(steps);
    return (parent_ == nullptr || parent_->Spend(steps)) && left_ >= 0;
  }

 private:
  int64_t left_;
  StepBudget* parent_;
};

// An automaton starts in state 0, and every state leads to one that accepts. No edge takes a surrogate.
class Automaton {
 public:
  static constexpr int kNoState = -1;

  struct Edge {
    char32_t first;
    char32_t last;
    int64_t target;
  };

  // Appends the edges of a state in ascending order, and says whether it accepts. States are any numbers from 0.
  using Describe = std::function<bool(int64_t state, std::vector<Edge>& edges)>;

  enum class Operation { kBoth, kEither, kOnlyFirst };

  // These return nullopt if the result would exceed kMaxStates, or once the budget is spent.
  static std::optional<Automaton> Explore(int64_t start, const Describe& describe, StepBudget& budget);
  static std::optional<Automaton> Combine(const Automaton& a, Operation operation, const Automaton& b,
                                          StepBudget& budget);
  static std::optional<Automaton> OfLengths(int min, int max, StepBudget& budget);

  static Automaton OfWords(std::vector<std::string> words);

  // Accepts every string that begins with one of `prefixes`.
  static Automaton OfPrefixes(std::vector<std::string> prefixes);

  bool empty() const { return states_.empty(); }
  bool Accepts(int state) const { return states_[state].distance == 0; }
  int Next(int state, char32_t character) const;

  // The fewest characters that lead to acceptance: from `state`, and after one of those from `first` to `last`.
  int Distance(int state) const { return states_[state].distance; }
  int DistanceAfter(int state, char32_t first, char32_t last) const;

  // Whether every state both accepts and has an edge, so that any string can end or go on.
  bool IsEndless() const;

  // Whether the language is [SET]*, for a set of at least two characters.
  bool IsFreeRun() const;

  // How many strings of `min` to `max` characters it accepts, counting no further than `enough`.
  int CountWords(int min, int max, int enough) const;

  uint64_t hash() const { return hash_; }
  size_t bytes() const { return bytes_; }

 private:
  struct State {
    std::vector<Edge> edges;
    int distance = kUnbounded;
  };

  // Takes states whose distance is 0 if they accept, and drops the dead ones.
  explicit Automaton(std::vector<State> states);

  std::vector<State> states_;
  uint64_t hash_ = 0;
  size_t bytes_ = 0;
};

// The strings of an automaton that have `min` to `max` characters. Counting beside the automaton keeps it small.
// `min` is nonzero only if every state can both accept and continue; otherwise a prefix could be a dead end.
struct Language {
  std::shared_ptr<const Automaton> automaton = Anything();
  int min = 0;
  int max = kUnbounded;

  static const std::shared_ptr<const Automaton>& Anything();
  static Language Of(Automaton automaton) { return {std::make_shared<const Automaton>(std::move(automaton))}; }
  static Language OfWords(std::vector<std::string> words) { return Of(Automaton::OfWords(std::move(words))); }

  bool empty() const { return automaton->empty() || min > max || automaton->Distance(0) > max; }
  bool Has(std::string_view text) const;

  // These return nullopt beyond the limits of Automaton::Combine.
  std::optional<Language> And(const Language& other, StepBudget& budget) const;
  std::optional<Language> Without(const Language& other, StepBudget& budget) const;
};

}  // namespace caravan::text::grammar
