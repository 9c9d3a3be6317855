#include "kernels/cpu/experts.h"

#include <numeric>

namespace caravan::kernels::cpu {

Status ExpertRunner::Run(Rows in, ExpertChoices choices, const CpuExperts& placed, Activation activation, Rows out) {
  if (in.count == 0) return OkStatus();
  const Precision precision = placed.placement.precision;
  GroupByExpert(choices, placed);
  const int pairs = first_pair_.back();
  const auto by_pair = [&](Memory& memory, int width) {
    return Rows{memory.ReserveScratch<float>(int64_t{pairs} * width), pairs, width, width};
  };
  const auto part = [&](const Rows& rows, const Expert& expert) {
    return rows.Slice(first_pair_[expert.index], first_pair_[expert.index + 1] - first_pair_[expert.index]);
  };

  const Rows outputs = by_pair(outputs_, out.width);
  RETURN_IF_ERROR(placed.source->Visit(wanted_, [&](std::span<const Expert> experts) {
    if (experts.empty()) return;
    const Rows inner = by_pair(inner_, experts.front().gate.rows);
    for (const Expert& expert : experts) {
      const Rows rows = part(inner, expert);
      products_.Add({.in = in,
                     .row_indices = std::span(token_of_pair_).subspan(first_pair_[expert.index], rows.count),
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

  const int top_k = choices.top_k();
  pool_.ForEachSmall(in.count, int64_t{top_k} * out.width, [&](int token) {
    for (int rank = 0; rank < top_k; ++rank) {
      const int pair = pair_of_choice_[token * top_k + rank];
      if (pair != kNoPair) kernels_.add_scaled(outputs[pair], choices.weights[token][rank], out.width, out[token]);
    }
  });
  return OkStatus();
}

void ExpertRunner::Prefetch(ExpertChoices choices, const CpuExperts& placed) {
  if (!placed.source->ReadsOnDemand()) return;
  GroupByExpert(choices, placed);
  placed.source->Prefetch(wanted_);
}

// Groups the (token, expert) pairs by expert, with a counting sort.
void ExpertRunner::GroupByExpert(ExpertChoices choices, const CpuExperts& placed) {
  const int local_count = placed.source->count();
  const int top_k = choices.top_k();
  const int count = choices.experts.count * top_k;
  const auto for_each_local_backwards = [&](const auto& visit) {
    for (int choice = count - 1; choice >= 0; --choice) {
      const int expert = static_cast<int>(choices.experts.data[choice]) - placed.placement.first;
      if (expert >= 0 && expert < local_count) visit(choice, expert);
    }
  };

  first_pair_.assign(local_count + 1, 0);
  for_each_local_backwards([&](int /*choice*/, int expert) { ++first_pair_[expert]; });
  wanted_.clear();
  for (int expert = 0; expert < local_count; ++expert) {
    if (first_pair_[expert] > 0) wanted_.push_back(expert);
  }

  // Each entry starts at its expert's end, and is counted down to its start.
  std::partial_sum(first_pair_.begin(), first_pair_.end(), first_pair_.begin());
  token_of_pair_.resize(count);
  pair_of_choice_.assign(count, kNoPair);
  for_each_local_backwards([&](int choice, int expert) {
    pair_of_choice_[choice] = --first_pair_[expert];
    token_of_pair_[pair_of_choice_[choice]] = choice / top_k;
  });
}

}  // namespace caravan::kernels::cpu
