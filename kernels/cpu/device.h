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

namespace caravan::kernels {

class CpuDevice : public Device {
 public:
  CpuDevice(const cpu::Isa& isa, int threads);

  StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t floats) override;
  StatusOr<std::unique_ptr<Weights>> Place(std::span<const Matrix> matrices, Precision precision) override;
  StatusOr<std::unique_ptr<Experts>> PlaceExperts(std::unique_ptr<ExpertSource> source,
                                                  const ExpertPlacement& placement) override;
  StatusOr<std::unique_ptr<RopeTable>> PlaceRope(const Rope& rope) override;
  StatusOr<std::unique_ptr<KvCache>> NewKvCache(const CacheShape& shape, int pages) override;
  StatusOr<std::unique_ptr<DeltaState>> NewDeltaState(const DeltaShape& shape, int slots) override;

  void Write(std::span<const float> host, Rows out) override;
  Status Read(Rows in, std::span<float> host) override;
  void Copy(Rows in, Rows out) override;
  void Zero(Rows out) override;
  void Gather(Rows in, std::span<const int> rows, Rows out) override;

  void Begin(const Batch& batch) override;
  void Embed(const Weights& table, Rows out) override;
  void Scale(float factor, Rows values) override;
  void Gate(Rows gate, Rows values) override;
  void RmsNorm(Heads in, const float* gain, int gain_stride, float epsilon, Heads out) override;
  void Rotate(Heads in, const RopeTable& rope, Heads out) override;
  void MixBank(Heads entries, const float* score, float epsilon, Rows out) override;

  void Project(Rows in, std::initializer_list<Projection> projections) override;
  void ProjectAdd(Rows in, const Projection& projection) override;
  void ProjectHeads(Heads in, const Weights& weights, Heads out) override;
  void ProjectGated(Rows in, const Weights& gate, const Weights& up, Activation activation, Rows out) override;

  void Route(Rows logits, const float* bias, const Routing& routing, ExpertChoices out) override;
  void PrefetchExperts(ExpertChoices choices, Experts& experts) override;
  void AddExperts(Rows in, ExpertChoices choices, Experts& experts, Activation activation, Rows out) override;

  void StoreKv(Heads keys, Heads values, KvCache& cache) override;
  void Attend(Heads queries, const KvCache& cache, const AttentionOptions& options, Heads out) override;
  void Decay(const DecayWeights& weights, Heads values) override;
  void Delta(const DeltaInputs& in, const float* conv, DeltaState& state, Rows out) override;

  StatusOr<std::vector<StatusOr<ScoredToken>>> Sample(Rows logits, std::span<const Draw> draws) override;

 private:
  struct RowPlace {
    int position;
    PageId page;
  };

  void ForEachRow(const Rows& rows, const auto& run) { pool_.ForEachSmall(rows.count, rows.width, run); }

  const cpu::Kernels kernels_;
  const bool with_avx2_;
  cpu::ThreadPool pool_;
  cpu::ProductRunner products_{kernels_, pool_};
  cpu::ExpertRunner experts_{kernels_, pool_, products_};
  cpu::AttentionRunner attention_{kernels_, pool_};
  cpu::Memory thread_scratch_;
  Status failure_;  // the first failure that has not been reported yet

  Batch batch_;
  int64_t batch_number_ = 0;      // counts the calls of Begin()
  std::vector<int> first_rows_;   // by sequence
  std::vector<RowPlace> places_;  // by row
};

// Makes a device that uses the fastest instruction set allowed by $CARAVAN_ISA.
StatusOr<std::unique_ptr<Device>> MakeCpuDevice(int threads);

}  // namespace caravan::kernels
