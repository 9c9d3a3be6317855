// A worker's cores as a Device. Weights are used where they are, and every operation has finished when it returns.
#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/products.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/device.h"

namespace caravan {

class CpuDevice : public Device {
 public:
  CpuDevice(const cpu::Isa& isa, int threads, Rope rope);

  StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t floats) override;
  StatusOr<std::unique_ptr<Weights>> Place(std::span<const Matrix> matrices, Precision precision) override;
  StatusOr<std::unique_ptr<Experts>> PlaceExperts(std::unique_ptr<ExpertSource> source, Precision precision) override;
  StatusOr<std::unique_ptr<Cache>> NewCache(const CacheShape& shape, int pages) override;
  StatusOr<std::unique_ptr<DeltaState>> NewDeltaState(const DeltaShape& shape, int slots) override;

  void Write(std::span<const float> host, Rows out) override;
  Status Read(Rows in, std::span<float> host) override;
  void Copy(Rows in, Rows out) override;
  void Zero(Rows out) override;
  void Gather(Rows in, std::span<const int> rows, Rows out) override;

  void Begin(const Batch& batch) override;
  void Embed(const Weights& table, Rows out) override;
  void RmsNorm(Heads in, const float* gain, int gain_stride, float epsilon, Heads out) override;
  void Project(Rows in, std::initializer_list<Projection> projections) override;
  void ProjectAdd(Rows in, const Weights& weights, Rows out) override;
  void ProjectHeads(Heads in, const Weights& weights, Heads out) override;
  void ProjectGated(Rows in, const Weights& gate, const Weights& up, Activation activation, Rows out) override;
  void AddExperts(Rows in, Rows scores, const float* bias, const Routing& routing, Experts& experts,
                  Activation activation, Rows out) override;
  void ExpectExperts(Rows scores, const float* bias, const Routing& routing, Experts& experts) override;
  void Rotate(Heads in, Heads out) override;
  void Attend(Heads queries, Heads keys, Heads values, float scale, Cache& cache, Heads out) override;
  void Delta(const DeltaInputs& in, const DeltaWeights& weights, DeltaState& state, Rows out) override;
  void Gate(Rows gate, Rows values) override;
  void MixBank(Heads entries, const float* score, float epsilon, Rows out) override;
  StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(Rows logits, std::span<const Draw> draws) override;

 private:
  struct RowPlace {
    int position;
    PageId page;
  };
  struct Turn {
    float cos, sin;
  };

  void ForEachRow(const Rows& rows, const auto& run) { pool_.ForEachSmall(rows.count, rows.width, run); }

  // Fills `choices_`, numbering the `held` experts from 0.
  void Choose(Rows scores, const float* bias, const Routing& routing, int held);

  const cpu::Kernels kernels_;
  const bool with_avx2_;
  const Rope rope_;
  cpu::ThreadPool pool_;
  cpu::ProductRunner products_{kernels_, pool_};
  cpu::ExpertRunner experts_{kernels_, pool_, products_};
  cpu::AttentionRunner attention_{kernels_, pool_};
  cpu::Memory thread_scratch_;
  Status failure_;  // the first since one was last reported

  Batch batch_;
  std::vector<int> first_rows_;   // by sequence
  std::vector<RowPlace> places_;  // by row
  std::vector<Turn> turns_;       // by row and rotated pair
  std::vector<cpu::Choice> choices_;
  const Experts* expected_ = nullptr;  // its next AddExperts() has been routed already
  std::vector<cpu::Choice> expected_choices_;
};

// With the fastest instruction set that is allowed.
StatusOr<std::unique_ptr<Device>> MakeCpuDevice(int threads, const Rope& rope);

}  // namespace caravan
