#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <vector>

#include "kernels/sampling.h"

namespace caravan::kernels {
namespace {

using namespace sampling;

// Loops over the vocabulary work on runs of this many tokens, which the compiler vectorizes.
constexpr size_t kRun = 64;

std::span<const float> RunAt(std::span<const float> values, size_t first) {
  return values.subspan(first, std::min(kRun, values.size() - first));
}

bool AllFinite(std::span<const float> logits) {
  int wrong = 0;
  for (const float logit : logits) wrong |= static_cast<int>(!(std::abs(logit) <= FLT_MAX));
  return wrong == 0;
}

bool AnyAtLeast(std::span<const float> values, float least) {
  int found = 0;
  for (const float value : values) found |= static_cast<int>(value >= least);
  return found != 0;
}

// Calls visit(run, its first token) for each run that has a value of at least `least`, which `visit` may raise.
template <class Visit>
void ForEachRunReaching(std::span<const float> values, const float& least, const Visit& visit) {
  for (size_t first = 0; first < values.size(); first += kRun) {
    const std::span<const float> run = RunAt(values, first);
    if (AnyAtLeast(run, least)) visit(run, static_cast<TokenId>(first));
  }
}

// The `count` highest ranks, in no order.
std::vector<Rank> Highest(std::span<const float> values, size_t count) {
  std::vector<Rank> best;
  if (count == 0) return best;
  float least = -FLT_MAX;
  const auto prune = [&] {
    if (best.size() < count) return;
    std::ranges::nth_element(best, best.begin() + static_cast<ptrdiff_t>(count) - 1, std::greater());
    best.resize(count);
    least = std::nextafter(ValueOf(best.back()), INFINITY);
  };
  ForEachRunReaching(values, least, [&](std::span<const float> run, TokenId first) {
    for (int i = 0; i < std::ssize(run); ++i) {
      if (run[i] >= least) best.push_back(RankOf(run[i], first + i));
    }
    if (best.size() >= 2 * count) prune();
  });
  prune();
  return best;
}

double LogSumExp(std::span<const float> logits) {
  const float largest = ValueOf(Highest(logits, 1).front());
  const float logit_scale = LogitScale(1);
  std::array<double, kRun> sums{};
  for (size_t first = 0; first < logits.size(); first += kRun) {
    const std::span<const float> run = RunAt(logits, first);
    for (size_t i = 0; i < run.size(); ++i) sums[i] += Odds(run[i], largest, logit_scale);
  }
  double total = 0;
  for (const double sum : sums) total += sum;
  return largest + std::log(total);
}

void Adjust(std::span<float> logits, const Draw& draw) {
  const SamplingParams& params = *draw.params;
  for (const auto& [token, bias] : params.logit_bias) logits[token] = Finite(logits[token] + bias);
  for (const auto& [token, count] : draw.seen) {
    logits[token] =
        Penalize(logits[token], count, params.repetition_penalty, params.frequency_penalty, params.presence_penalty);
  }
  if (draw.allowed == nullptr) return;
  for (size_t first = 0; first < logits.size(); first += TokenMask::kWordBits) {
    const std::span<float> run = logits.subspan(first, std::min<size_t>(TokenMask::kWordBits, logits.size() - first));
    const uint32_t word = draw.allowed->words[first / TokenMask::kWordBits];
    if (word == UINT32_MAX) continue;
    for (size_t i = 0; i < run.size(); ++i) run[i] = (word >> i & 1) != 0 ? run[i] : -INFINITY;
  }
}

uint64_t TotalMass(std::span<const float> odds) {
  uint64_t total = 0;
  for (const float value : odds) total += Mass(value);
  return total;
}

// Returns the lowest rank that top-p keeps, by radix selection, without sorting.
Rank TopPCutoff(std::span<const float> odds, float top_p) {
  const uint64_t total = TotalMass(odds);
  uint64_t wanted = NucleusMass(total, top_p);
  // A token with at most 1/vocabulary of the mass to be dropped is always dropped. Skip those: they are usually most.
  const uint64_t share = (total - wanted) / odds.size();
  float least = std::max(static_cast<float>(share) / static_cast<float>(Mass(1)), FLT_MIN);

  constexpr int kDigitBits = 11;
  constexpr int kTopShift = 52;  // odds are positive, so the ranks' top bit is the same
  std::array<uint64_t, 1 << kDigitBits> masses{};
  const auto digit = [&](Rank rank, int shift) { return (rank >> std::max(shift, 0)) % masses.size(); };
  const auto find_cutoff = [&] {
    size_t cutoff = masses.size() - 1;
    while (masses[cutoff] < wanted) wanted -= masses[cutoff--];
    masses.fill(0);
    return cutoff;
  };

  const auto top_digit = [](float value) { return std::bit_cast<uint32_t>(value) >> (kTopShift - 32); };
  ForEachRunReaching(odds, least, [&](std::span<const float> run, TokenId /*first*/) {
    for (const float value : run) masses[top_digit(value)] += Mass(value);
  });
  size_t cutoff = find_cutoff();
  least = std::bit_cast<float>(static_cast<uint32_t>(cutoff << (kTopShift - 32)));
  std::vector<Rank> candidates;
  ForEachRunReaching(odds, least, [&](std::span<const float> run, TokenId first) {
    for (int i = 0; i < std::ssize(run); ++i) {
      if (top_digit(run[i]) == cutoff) candidates.push_back(RankOf(run[i], first + i));
    }
  });
  for (int shift = kTopShift - kDigitBits; candidates.size() > 1; shift -= kDigitBits) {
    for (const Rank rank : candidates) masses[digit(rank, shift)] += Mass(ValueOf(rank));
    cutoff = find_cutoff();
    std::erase_if(candidates, [&](Rank rank) { return digit(rank, shift) != cutoff; });
  }
  return candidates.front();
}

void DropBelow(std::span<float> odds, Rank cutoff) {
  const float least = ValueOf(cutoff);
  const size_t split = TokenOf(cutoff) + 1;
  for (float& value : odds.first(split)) value = value >= least ? value : 0;
  for (float& value : odds.subspan(split)) value = value > least ? value : 0;
}

TokenId TokenAtOffset(std::span<const float> odds, uint64_t offset) {
  size_t token = 0;
  for (uint64_t mass = 0; (mass = TotalMass(RunAt(odds, token))) <= offset; token += kRun) offset -= mass;
  for (; Mass(odds[token]) <= offset; ++token) offset -= Mass(odds[token]);
  return static_cast<TokenId>(token);
}

TokenId Choose(std::span<float> logits, const Draw& draw) {
  const SamplingParams& params = *draw.params;
  Adjust(logits, draw);
  const Rank best = Highest(logits, 1).front();
  if (IsGreedy(params)) return TokenOf(best);

  const float largest = ValueOf(best);
  const float logit_scale = LogitScale(params.temperature);
  const float min_p = std::min(params.min_p, 1.0F);
  const std::span<float> odds = logits;
  for (float& value : odds) {
    value = Odds(value, largest, logit_scale);
    value = value >= min_p ? value : 0;
  }
  if (params.top_k > 0 && static_cast<size_t>(params.top_k) < odds.size()) {
    DropBelow(odds, std::ranges::min(Highest(odds, params.top_k)));
  }
  if (params.top_p < 1) DropBelow(odds, TopPCutoff(odds, params.top_p));
  return TokenAtOffset(odds, RandomBelow(params.seed, draw.position, TotalMass(odds)));
}

StatusOr<ScoredToken> Sample(std::span<float> logits, const Draw& draw) {
  if (!AllFinite(logits)) return NonFiniteLogits();
  const std::optional<int> top = draw.params->top_logprobs;
  if (!draw.target && !top) return ScoredToken{.token = Choose(logits, draw)};

  ScoredToken scored;
  if (draw.target) {
    scored.token = *draw.target;
  } else {
    std::vector<float> copy(logits.begin(), logits.end());
    scored.token = Choose(copy, draw);
  }
  const double normalizer = LogSumExp(logits);
  scored.logprob = static_cast<float>(logits[scored.token] - normalizer);
  std::vector<Rank> likeliest = Highest(logits, std::max(top.value_or(0), 0));
  std::ranges::sort(likeliest, std::greater());
  for (const Rank rank : likeliest) {
    scored.top.push_back({TokenOf(rank), static_cast<float>(ValueOf(rank) - normalizer)});
  }
  return scored;
}

#ifdef __x86_64__
// The same loops with wider vectors, and the same bits.
[[gnu::target("avx2"), gnu::flatten]] StatusOr<ScoredToken> SampleWithAvx2(std::span<float> logits, const Draw& draw) {
  return Sample(logits, draw);
}
#endif

// The settings come from a peer. Invalid ones could give odds above 1, or no mass at all, and so index outside the row.
bool AreValid(const SamplingParams& params) {
  const float penalties[] = {params.repetition_penalty, params.presence_penalty, params.frequency_penalty};
  return params.temperature >= 0 && params.top_p >= 0 && params.min_p >= 0 && params.repetition_penalty > 0 &&
         AllFinite(penalties) &&
         std::ranges::none_of(params.logit_bias, [](const LogitBias& bias) { return std::isnan(bias.bias); });
}

}  // namespace

Status NonFiniteLogits() {
  return Error(StatusCode::kInternal, "the model's logits are not finite; check that its weights are not damaged");
}

Status CheckDraw(const Draw& draw, int vocabulary) {
  if (!AreValid(*draw.params)) return Invalid("a sampling setting is negative or not a number");
  const auto check = [&](TokenId token) {
    if (token >= 0 && token < vocabulary) return OkStatus();
    return Invalid("token {} is outside the model's vocabulary of {}", token, vocabulary);
  };
  if (draw.target) return check(*draw.target);
  for (const LogitBias& bias : draw.params->logit_bias) RETURN_IF_ERROR(check(bias.token));
  for (const SeenToken& seen : draw.seen) RETURN_IF_ERROR(check(seen.token));
  if (draw.allowed == nullptr) return OkStatus();
  const std::vector<uint32_t>& words = draw.allowed->words;
  const auto used = std::ranges::find_if(words, [](uint32_t word) { return word != 0; });
  if (std::ssize(words) != TokenMask::WordsFor(vocabulary) || used == words.end()) {
    return Invalid("a mask of {} words allows none of the model's {} tokens", words.size(), vocabulary);
  }
  return check(static_cast<TokenId>(used - words.begin()) * TokenMask::kWordBits + std::countr_zero(*used));
}

StatusOr<ScoredToken> SampleRow(std::span<float> logits, const Draw& draw, [[maybe_unused]] bool with_avx2) {
  RETURN_IF_ERROR(CheckDraw(draw, static_cast<int>(logits.size())));
#ifdef __x86_64__
  if (with_avx2) return SampleWithAvx2(logits, draw);
#endif
  return Sample(logits, draw);
}

}  // namespace caravan::kernels
