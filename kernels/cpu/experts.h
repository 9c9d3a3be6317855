// A layer's routed experts as one job, with its tokens grouped by expert.
#pragma once

#include <vector>

#include "kernels/cpu/products.h"
#include "kernels/cpu/routing.h"
#include "kernels/expert_source.h"

namespace caravan::cpu {

class ExpertRunner {
 public:
  ExpertRunner(const Kernels& kernels, ThreadPool& pool, ProductRunner& products)
      : kernels_(kernels), pool_(pool), products_(products) {}

  // Adds to each row of `out` the weighted outputs of its `choices`, of which every row has equally many. They are
  // added in the order of the choices, whatever the order in which `source` delivers the experts.
  Status Run(Rows in, std::span<const Choice> choices, ExpertSource& source, Activation activation, Precision precision,
             Rows out);

  // Tells `source` which experts those choices name.
  void Expect(std::span<const Choice> choices, int used, ExpertSource& source);

 private:
  void GroupByExpert(std::span<const Choice> choices, int used, int experts);

  const Kernels& kernels_;
  ThreadPool& pool_;
  ProductRunner& products_;

  // A pair is one token with one of its experts. Pairs are numbered by expert.
  std::vector<int> wanted_;          // the experts that have a pair
  std::vector<int> first_pair_;      // by expert, and one more
  std::vector<int> token_of_pair_;   // by pair
  std::vector<int> pair_of_choice_;  // by choice
  Memory inner_, outputs_;           // by pair
};

}  // namespace caravan::cpu
