// Runs a layer's routed experts, wherever they are.
//
// Experts in RAM run on the CPU for decode rows, and are streamed to the GPU for prefill rows. That follows from the
// rows' Phase and never from their number, so that a token's result does not depend on the rest of its batch.
#pragma once

#include <array>

#include "kernels/cuda/product/multiplier.h"
#include "kernels/device.h"

namespace caravan::kernels::cuda {

class ExpertRunner {
 public:
  ExpertRunner(Gpu& gpu, Uploader& uploader, Multiplier& multiplier, Memory& scratch, int threads)
      : gpu_(gpu), uploader_(uploader), multiplier_(multiplier), scratch_(scratch), threads_(threads) {}

  StatusOr<std::unique_ptr<Experts>> Place(std::unique_ptr<ExpertSource> source, const ExpertPlacement& placement);

  void Route(Rows logits, const float* bias, const Routing& routing, ExpertChoices out);
  void Add(Rows in, ExpertChoices choices, Experts& experts, Activation activation, Rows out);

 private:
  struct Layer;
  struct Call;
  struct Pairs;
  using Matrices = std::array<GpuMatrices, 3>;  // gate, up, down

  Status Send(ExpertSource& source, std::span<const int> wanted, const Matrices& placed);
  Pairs AllocatePairs(const Call& call, int task_count);
  void Sort(const Call& call, const Pairs& pairs, int task_width, int task_count, int* counts);
  void Multiply(const Call& call, const Pairs& pairs, const Matrices& matrices, Dispatch dispatch);
  void RunResident(const Call& call, Phase phase);
  Status RunStreamed(const Call& call);
  Status RunOnCpu(const Call& call);
  void Gather(const Call& call, const Pairs& pairs);
  int TaskWidth(const Call& call, Phase phase) const;

  Gpu& gpu_;
  Uploader& uploader_;
  Multiplier& multiplier_;
  Memory& scratch_;
  Memory streamed_weights_{gpu_}, streamed_tasks_{gpu_};

  const int threads_;
  std::unique_ptr<Device> cpu_;
  std::vector<float> cpu_out_;
};

}  // namespace caravan::kernels::cuda
