#include "coordinator/text/grammar/numbers.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "coordinator/text/grammar/regex.h"
#include "coordinator/text/json.h"

namespace caravan::text::grammar {
namespace {

using Edges = std::vector<Automaton::Edge>;

constexpr int kMaxExponent = 99;

// How many characters a number may have beyond the shortest one in its range.
constexpr int kSpareIntegerDigits = 18;
constexpr int kSpareDigits = 25;

struct Decimal {
  bool negative = false;
  std::string whole;
  std::string fraction;  // does not end with 0

  explicit Decimal(const Json& number) {
    std::array<char, 400> buffer{};
    whole = number.is_number_integer()
                ? number.dump()
                : std::string(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                                                           number.get<double>(), std::chars_format::fixed)
                                                 .ptr);
    negative = number < 0;
    if (whole[0] == '-') whole.erase(0, 1);
    if (const size_t point = whole.find('.'); point != std::string::npos) {
      fraction = whole.substr(point + 1);
      whole.resize(point);
    }
  }
};

int Order(int64_t a, int64_t b) { return a < b ? -1 : a > b ? 1 : 0; }

// Reads a number without exponent from the left, and compares it with a bound.
struct Comparison {
  bool negative = false;
  bool in_fraction = false;
  int order = 0;      // of the magnitudes, by the digits so far
  size_t digits = 0;  // of this part, as long as they matter

  static Comparison Unpack(int64_t state) {
    return {(state & 1) != 0, (state & 2) != 0, static_cast<int>(state >> 2 & 3) - 1, static_cast<size_t>(state >> 4)};
  }
  int64_t Pack() const {
    return static_cast<int64_t>(digits) << 4 | (order + 1) << 2 | int{in_fraction} << 1 | int{negative};
  }

  Comparison AfterPoint(const Decimal& bound) const {
    const int by_length = Order(static_cast<int64_t>(digits), std::ssize(bound.whole));
    return {negative, true, by_length != 0 ? by_length : order, 0};
  }

  Comparison After(char digit, const Decimal& bound) const {
    const std::string& part = in_fraction ? bound.fraction : bound.whole;
    if (negative != bound.negative) return *this;
    if (!in_fraction && digits >= part.size()) return {negative, false, 1, part.size() + 1};
    const int next = order != 0 ? order : Order(digit, digits < part.size() ? part[digits] : '0');
    return {negative, in_fraction, next, in_fraction && next != 0 ? 0 : std::min(digits + 1, part.size())};
  }

  // Compares the number read so far with the bound: negative, zero or positive.
  int Result(const Decimal& bound) const {
    if (negative != bound.negative) return negative ? -1 : 1;
    if (!in_fraction) return AfterPoint(bound).Result(bound);
    const int magnitudes = order == 0 && digits < bound.fraction.size() ? -1 : order;
    return negative ? -magnitudes : magnitudes;
  }
};

bool Satisfies(int order, const NumberRange::Bound& bound) {
  return order == 0 ? !bound.exclusive : (order < 0) == bound.upper;
}

std::optional<Automaton> Within(NumberRange::Bound bound, bool integer, StepBudget& budget) {
  // A long fraction just inside an exclusive bound would be rounded onto it by whoever reads it.
  Json value = *bound.value;
  if (bound.exclusive && !integer && value != 0) {
    const double inside = std::nextafter(value.get<double>(), bound.upper ? -HUGE_VAL : HUGE_VAL);
    bound.exclusive = !std::isfinite(inside);
    if (!bound.exclusive) value = inside;
  }
  const Decimal decimal(value);
  const auto describe = [&](int64_t state, Edges& edges) {
    const Comparison now = Comparison::Unpack(state);
    edges = {{'-', '-', Comparison{.negative = true}.Pack()}, {'.', '.', now.AfterPoint(decimal).Pack()}};
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      edges.push_back({digit, digit, now.After(static_cast<char>(digit), decimal).Pack()});
    }
    return Satisfies(now.Result(decimal), bound);
  };
  return Automaton::Explore(Comparison().Pack(), describe, budget);
}

// Builds a DFA for the multiples of `divisor`, scaled to a whole number. A state is a remainder and a digit position.
std::optional<Automaton> Multiples(const Json& divisor, StepBudget& budget) {
  const Decimal decimal(divisor);
  const std::string digits = decimal.whole + decimal.fraction;
  int64_t modulus = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), modulus).ec != std::errc() ||
      modulus > kMaxStates) {
    return std::nullopt;
  }
  const int64_t last_place = std::ssize(decimal.fraction) + 1;
  const auto describe = [&](int64_t state, Edges& edges) {
    const int64_t place = state / modulus;  // 0 before the point, then 1 more than the digits after it
    int64_t remainder = state % modulus;
    if (place == 0) edges = {{'-', '-', state}, {'.', '.', modulus + remainder}};
    if (place == last_place) edges = {{'0', '0', state}};
    for (char32_t digit = '0'; digit <= '9' && place < last_place; ++digit) {
      edges.push_back(
          {digit, digit, (place == 0 ? 0 : place + 1) * modulus + (remainder * 10 + digit - '0') % modulus});
    }
    for (int64_t i = std::max<int64_t>(place, 1); i < last_place; ++i) remainder = remainder * 10 % modulus;
    return remainder == 0;
  };
  return Automaton::Explore(0, describe, budget);
}

bool InBounds(const NumberRange& range, const Json& number) {
  return std::all_of(range.bounds.begin(), range.bounds.end(), [&](const NumberRange::Bound& bound) {
    return Satisfies(number < *bound.value ? -1 : number > *bound.value ? 1 : 0, bound);
  });
}

// One digit before the point, and an exponent.
Language Scientific(const NumberRange& range) {
  std::vector<std::string> choices;
  for (const int sign : {1, -1}) {
    std::array<std::array<std::string, 10>, 2> units;  // of the exponents, by their sign and tens
    for (int exponent = -kMaxExponent; exponent <= kMaxExponent; ++exponent) {
      const double least = sign * std::pow(10.0, exponent);
      if (InBounds(range, least) && InBounds(range, sign * std::pow(10.0, exponent + 1))) {
        units[exponent < 0 ? 1 : 0][std::abs(exponent) / 10] += std::to_string(std::abs(exponent) % 10);
      }
    }
    std::vector<std::string> exponents;
    for (int i = 0; i < 20; ++i) {
      const std::string& digits = units[i / 10][i % 10];
      if (digits.empty()) continue;
      exponents.push_back(fmt::format("{}{}{}[{}]", i < 10 ? "\\+?" : "-", i % 10, i % 10 == 0 ? "?" : "", digits));
    }
    if (exponents.empty()) continue;
    choices.push_back(fmt::format(R"({}[1-9](\.\d+)?[eE]({}))", sign < 0 ? "-" : "", absl::StrJoin(exponents, "|")));
  }
  return choices.empty() ? Language::OfWords({}) : Matching(absl::StrJoin(choices, "|"));
}

}  // namespace

bool NumberRange::Has(const Json& number) const {
  const auto is_whole = [](double value) { return std::abs(value - std::round(value)) <= std::abs(value) * 1e-15; };
  const auto divides = [&](const Json* divisor) { return is_whole(number.get<double>() / divisor->get<double>()); };
  return InBounds(*this, number) && std::all_of(divisors.begin(), divisors.end(), divides) &&
         (!integer || Decimal(number).fraction.empty());
}

std::optional<Language> NumberRange::Spellings(StepBudget& budget) const {
  using enum Automaton::Operation;
  static const Language integers = Matching(R"(0|-?[1-9]\d*)");
  static const Language decimals = Matching(R"((?!-0(\.0*)?$)-?(0|[1-9]\d*)(\.\d+)?)");
  static const Language numbers = Matching(R"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d\d?)?)");

  const bool unlimited = bounds.empty() && divisors.empty();
  std::optional<Automaton> spellings = *(integer ? integers : unlimited ? numbers : decimals).automaton;
  const auto combine = [&](Automaton::Operation operation, const std::optional<Automaton>& other) {
    spellings = spellings && other ? Automaton::Combine(*spellings, operation, *other, budget) : std::nullopt;
  };
  for (const Bound& bound : bounds) combine(kBoth, Within(bound, integer, budget));
  for (const Json* divisor : divisors) combine(kBoth, Multiples(*divisor, budget));
  constexpr size_t kScientificSteps = 10'000;
  if (!integer && !unlimited && divisors.empty() && budget.Spend(kScientificSteps)) {
    combine(kEither, *Scientific(*this).automaton);
  }
  if (!spellings) return std::nullopt;
  Language language = Language::Of(*std::move(spellings));
  // Past 15 digits, a reader's doubles could not tell a multiple.
  const int spare = integer ? kSpareIntegerDigits : divisors.empty() ? kSpareDigits : 14;
  if (!language.empty()) language.max = language.automaton->Distance(0) + spare;
  return language;
}

}  // namespace caravan::text::grammar
