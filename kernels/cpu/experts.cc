#include "kernels/cpu/experts.h"

#include <numeric>

namespace caravan::cpu {

Status ExpertRunner::Run(Rows in, std::span<const Choice> choices, ExpertSource& source, Activation activation,
                         Precision precision, Rows out) {
  if (in.count == 0) return OkStatus();
  const int used = static_cast<int>(choices.size()) / in.count;
  GroupByExpert(choices, used, source.count());
  const int pairs = first_pair_.back();
  const auto by_pair = [&](Memory& memory, int width) {
    return Rows{memory.Hold<float>(int64_t{pairs} * width), pairs, width, width};
  };
  const auto part = [&](const Rows& rows, const Expert& expert) {
    return rows.Slice(first_pair_[expert.index], first_pair_[expert.index + 1] - first_pair_[expert.index]);
  };

  const Rows outputs = by_pair(outputs_, out.width);
  RETURN_IF_ERROR(source.Visit(wanted_, [&](std::span<const Expert> experts) {
    if (experts.empty()) return;
    const Rows inner = by_pair(inner_, experts.front().gate.rows);
    for (const Expert& expert : experts) {
      const Rows rows = part(inner, expert);
      products_.Add({.in = in,
                     .picks = std::span(token_of_pair_).subspan(first_pair_[expert.index], rows.count),
                     .weights = &expert.gate,
                     .up = &expert.up,
                     .activation = activation,
                     .precision = precision,
                     .out = rows});
    }
    products_.Run();
    for (const Expert& expert : experts) {
      products_.Add(
          {.in = part(inner, expert), .weights = &expert.down, .precision = precision, .out = part(outputs, expert)});
    }
    products_.Run();
  }));

  pool_.ForEachSmall(in.count, int64_t{used} * out.width, [&](int token) {
    for (int choice = token * used; choice < (token + 1) * used; ++choice) {
      if (choices[choice].expert == Choice::kElsewhere) continue;
      kernels_.add_scaled(outputs[pair_of_choice_[choice]], choices[choice].weight, out.width, out[token]);
    }
  });
  return OkStatus();
}

void ExpertRunner::Expect(std::span<const Choice> choices, int used, ExpertSource& source) {
  GroupByExpert(choices, used, source.count());
  source.Expect(wanted_);
}

void ExpertRunner::GroupByExpert(std::span<const Choice> choices, int used, int experts) {
  first_pair_.assign(experts + 1, 0);
  for (const Choice& choice : choices) {
    if (choice.expert != Choice::kElsewhere) ++first_pair_[choice.expert];
  }
  wanted_.clear();
  for (int expert = 0; expert < experts; ++expert) {
    if (first_pair_[expert] > 0) wanted_.push_back(expert);
  }
  // Each entry starts at its expert's end, and is counted down to its start.
  std::partial_sum(first_pair_.begin(), first_pair_.end(), first_pair_.begin());
  token_of_pair_.resize(choices.size());
  pair_of_choice_.resize(choices.size());
  for (int choice = static_cast<int>(choices.size()) - 1; choice >= 0; --choice) {
    if (choices[choice].expert == Choice::kElsewhere) continue;
    pair_of_choice_[choice] = --first_pair_[choices[choice].expert];
    token_of_pair_[pair_of_choice_[choice]] = choice / used;
  }
}

}  // namespace caravan::cpu
