#include "coordinator/text/grammar/automaton.h"

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "coordinator/text/utf8.h"

namespace caravan::text::grammar {
namespace {

using Edge = Automaton::Edge;

// The edges that end at or after `character`.
std::span<const Edge> From(std::span<const Edge> edges, char32_t character) {
  return {std::partition_point(edges.begin(), edges.end(), [&](const Edge& edge) { return edge.last < character; }),
          edges.end()};
}

// Returns the state that `character` leads to.
// Lowers `last` to the end of the range of characters that lead to the same state.
int64_t Follow(std::span<const Edge>& edges, char32_t character, char32_t& last) {
  if (!edges.empty() && edges[0].last < character) edges = edges.subspan(1);
  if (edges.empty()) return Automaton::kNoState;
  const bool taken = edges[0].first <= character;
  last = std::min<char32_t>(last, taken ? edges[0].last : edges[0].first - 1);
  return taken ? edges[0].target : Automaton::kNoState;
}

}  // namespace

Automaton::Automaton(std::vector<State> states) {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> live;  // nearest to acceptance first
  for (int state = 0; state < std::ssize(states); ++state) {
    for (const Edge& edge : states[state].edges) sources[edge.target].push_back(state);
    if (states[state].distance == 0) live.push_back(state);
  }
  for (size_t i = 0; i < live.size(); ++i) {
    for (const int source : sources[live[i]]) {
      if (states[source].distance != kUnbounded) continue;
      states[source].distance = states[live[i]].distance + 1;
      live.push_back(source);
    }
  }

  std::sort(live.begin(), live.end());
  std::vector<int> numbers(states.size(), kNoState);
  for (int i = 0; i < std::ssize(live); ++i) numbers[live[i]] = i;
  for (const int old : live) {
    State& state = states_.emplace_back(std::move(states[old]));
    std::erase_if(state.edges, [&](const Edge& edge) { return numbers[edge.target] == kNoState; });
    hash_ = absl::HashOf(hash_, state.distance, state.edges.size());
    for (Edge& edge : state.edges) {
      edge.target = numbers[edge.target];
      hash_ = absl::HashOf(hash_, uint32_t{edge.first}, uint32_t{edge.last}, edge.target);
    }
    bytes_ += sizeof(State) + (state.edges.capacity() + 1) * sizeof(Edge);
  }
}

std::optional<Automaton> Automaton::Explore(int64_t start, const Describe& describe, StepBudget& budget) {
  constexpr size_t kStepsPerState = 8;
  std::vector<int64_t> found = {start};
  absl::flat_hash_map<int64_t, int64_t> numbers = {{start, 0}};
  std::vector<State> states;
  std::vector<Edge> edges;
  while (states.size() < found.size()) {
    edges.clear();
    const bool accepts = describe(found[states.size()], edges);
    if (found.size() > kMaxStates || !budget.Spend(kStepsPerState + edges.size())) return std::nullopt;
    State& state = states.emplace_back(State{.distance = accepts ? 0 : kUnbounded});
    for (const Edge& edge : edges) {
      const auto [entry, added] = numbers.try_emplace(edge.target, std::ssize(found));
      if (added) found.push_back(edge.target);
      Edge* previous = state.edges.empty() ? nullptr : &state.edges.back();
      if (previous != nullptr && previous->target == entry->second && previous->last + 1 == edge.first) {
        previous->last = edge.last;
      } else {
        state.edges.push_back({edge.first, edge.last, entry->second});
      }
    }
  }
  return Automaton(std::move(states));
}

std::optional<Automaton> Automaton::Combine(const Automaton& a, Operation operation, const Automaton& b,
                                            StepBudget& budget) {
  const auto pair = [](int64_t in_a, int64_t in_b) { return (in_a + 1) << 32 | (in_b + 1); };
  const State dead;
  const auto describe = [&](int64_t state, std::vector<Edge>& edges) {
    const State& in_a = state >> 32 == 0 ? dead : a.states_[(state >> 32) - 1];
    const State& in_b = (state & 0xFFFFFFFF) == 0 ? dead : b.states_[(state & 0xFFFFFFFF) - 1];
    std::span<const Edge> edges_a = in_a.edges;
    std::span<const Edge> edges_b = in_b.edges;
    budget.Spend(edges_a.size() + edges_b.size());
    for (char32_t first = 0, last = 0; first <= kLastCharacter; first = last + 1) {
      last = kLastCharacter;
      const int64_t to_a = Follow(edges_a, first, last);
      const int64_t to_b = Follow(edges_b, first, last);
      const bool alive = to_a != kNoState ? to_b != kNoState || operation != Operation::kBoth
                                          : to_b != kNoState && operation == Operation::kEither;
      if (alive) edges.push_back({first, last, pair(to_a, to_b)});
    }
    if (operation == Operation::kEither) return in_a.distance == 0 || in_b.distance == 0;
    return in_a.distance == 0 && (in_b.distance == 0) == (operation == Operation::kBoth);
  };
  return Explore(pair(a.empty() ? kNoState : 0, b.empty() ? kNoState : 0), describe, budget);
}

std::optional<Automaton> Automaton::OfLengths(int min, int max, StepBudget& budget) {
  const auto describe = [&](int64_t length, std::vector<Edge>& edges) {
    const int64_t next = max == kUnbounded ? std::min<int64_t>(length + 1, min) : length + 1;
    if (next <= max) edges = {{0, 0xD7FF, next}, {0xE000, kLastCharacter, next}};
    return length >= min;
  };
  return Explore(0, describe, budget);
}

Automaton Automaton::OfWords(std::vector<std::string> words) {
  std::sort(words.begin(), words.end());  // so a word can share only a state's newest edge
  std::vector<State> states(1);
  for (const std::string_view word : words) {
    int64_t state = 0;
    for (size_t at = 0; at < word.size(); at += Utf8Length(word[at])) {
      const char32_t character = FirstCodePoint(word.substr(at));
      if (states[state].edges.empty() || states[state].edges.back().first != character) {
        states[state].edges.push_back({character, character, std::ssize(states)});
        states.emplace_back();
      }
      state = states[state].edges.back().target;
    }
    states[state].distance = 0;
  }
  return Automaton(std::move(states));
}

Automaton Automaton::OfPrefixes(std::vector<std::string> prefixes) {
  std::vector<State> states = OfWords(std::move(prefixes)).states_;
  for (int64_t index = 0; index < std::ssize(states); ++index) {
    State& state = states[index];
    if (state.distance == 0) state.edges = {{0, 0xD7FF, index}, {0xE000, kLastCharacter, index}};
    if (state.distance != 0) state.distance = kUnbounded;
  }
  return Automaton(std::move(states));
}

int Automaton::Next(int state, char32_t character) const {
  const std::span<const Edge> edges = From(states_[state].edges, character);
  return edges.empty() || edges[0].first > character ? kNoState : static_cast<int>(edges[0].target);
}

int Automaton::DistanceAfter(int state, char32_t first, char32_t last) const {
  int least = kUnbounded;
  for (const Edge& edge : From(states_[state].edges, first)) {
    if (edge.first > last || least == 0) break;
    least = std::min(least, states_[edge.target].distance);
  }
  return least;
}

bool Automaton::IsEndless() const {
  return std::all_of(states_.begin(), states_.end(),
                     [](const State& state) { return state.distance == 0 && !state.edges.empty(); });
}

bool Automaton::IsFreeRun() const {
  return states_.size() == 1 && IsEndless() && states_[0].edges[0].first != states_[0].edges.back().last;
}

int Automaton::CountWords(int min, int max, int enough) const {
  absl::flat_hash_map<int64_t, int64_t> ways;  // to reach each state with `length` characters
  if (!empty()) ways[0] = 1;
  int64_t words = 0;
  for (int length = 0; length <= max && words < enough && !ways.empty(); ++length) {
    for (const auto& [state, count] : std::exchange(ways, {})) {
      if (length >= min && states_[state].distance == 0) words += count;
      for (const Edge& edge : states_[state].edges) {
        int64_t& next = ways[edge.target];
        next = std::min<int64_t>(enough, next + count * (edge.last - edge.first + 1));
      }
    }
  }
  return static_cast<int>(std::min<int64_t>(words, enough));
}

const std::shared_ptr<const Automaton>& Language::Anything() {
  static const auto anything = [] {
    StepBudget budget(kUnbounded);
    return std::make_shared<const Automaton>(*Automaton::OfLengths(0, kUnbounded, budget));
  }();
  return anything;
}

bool Language::Has(std::string_view text) const {
  int state = automaton->empty() ? Automaton::kNoState : 0;
  int length = 0;
  for (size_t at = 0; at < text.size() && state != Automaton::kNoState; at += Utf8Length(text[at]), ++length) {
    state = automaton->Next(state, FirstCodePoint(text.substr(at)));
  }
  return state != Automaton::kNoState && automaton->Accepts(state) && length >= min && length <= max;
}

std::optional<Language> Language::And(const Language& other, StepBudget& budget) const {
  Language both = {automaton, std::max(min, other.min), std::min(max, other.max)};
  const auto narrow = [&](const Automaton& by) {
    std::optional<Automaton> product = Automaton::Combine(*both.automaton, Automaton::Operation::kBoth, by, budget);
    if (!product) return false;
    both.automaton = std::make_shared<const Automaton>(*std::move(product));
    return true;
  };
  if (automaton == Anything()) {
    both.automaton = other.automaton;
  } else if (other.automaton != Anything() && !narrow(*other.automaton)) {
    return std::nullopt;
  }
  if (both.min == 0 || both.empty() || both.automaton->IsEndless()) return both;
  if (both.min > both.automaton->Distance(0)) {
    const std::optional<Automaton> long_enough = Automaton::OfLengths(both.min, kUnbounded, budget);
    if (!long_enough || !narrow(*long_enough)) return std::nullopt;
  }
  both.min = 0;
  return both;
}

std::optional<Language> Language::Without(const Language& other, StepBudget& budget) const {
  using enum Automaton::Operation;
  std::optional<Automaton> result = Automaton::OfLengths(other.min, other.max, budget);
  if (result) result = Automaton::Combine(*other.automaton, kBoth, *result, budget);
  if (result) result = Automaton::Combine(*Anything(), kOnlyFirst, *result, budget);
  return result ? And(Of(*std::move(result)), budget) : std::nullopt;
}

}  // namespace caravan::text::grammar
