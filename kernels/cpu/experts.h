// Runs a layer's routed experts as one job, with the tokens grouped by expert.
#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/products.h"
#include "kernels/device.h"
#include "kernels/expert_source.h"

namespace caravan::kernels::cpu {

struct CpuExperts : Experts {
  std::unique_ptr<ExpertSource> source;
  ExpertPlacement placement;
};

class ExpertRunner {
 public:
  ExpertRunner(const Kernels& kernels, ThreadPool& pool, ProductRunner& products)
      : kernels_(kernels), pool_(pool), products_(products) {}

  // Device::AddExperts(). Outputs are added in the order of the choices, whatever the order in which the source
  // delivers the experts.
  Status Run(Rows in, ExpertChoices choices, const CpuExperts& placed, Activation activation, Rows out);

  // Device::PrefetchExperts().
  void Prefetch(ExpertChoices choices, const CpuExperts& placed);

 private:
  static constexpr int kNoPair = -1;

  void GroupByExpert(ExpertChoices choices, const CpuExperts& placed);

  const Kernels& kernels_;
  ThreadPool& pool_;
  ProductRunner& products_;

  // A pair is one token with one of its experts. Pairs are numbered by expert.
  std::vector<int> wanted_;          // the experts that have a pair
  std::vector<int> first_pair_;      // by expert, and one more
  std::vector<int> token_of_pair_;   // by pair
  std::vector<int> pair_of_choice_;  // by token and rank; kNoPair for an expert that another worker has
  Memory inner_, outputs_;           // by pair
};

}  // namespace caravan::kernels::cpu
