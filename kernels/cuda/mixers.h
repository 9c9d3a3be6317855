// The operations that depend on whose the rows are: rotation, attention over pages, and the delta rule over slots.
#pragma once

#include "kernels/cuda/gpu/attention.h"
#include "kernels/cuda/memory.h"
#include "kernels/device.h"

namespace caravan::cuda {

// Its functions are Device's.
class Mixers {
 public:
  Mixers(Gpu& gpu, Memory& scratch, Rope rope, Precision precision);

  StatusOr<std::unique_ptr<Cache>> NewCache(const CacheShape& shape, int pages);
  StatusOr<std::unique_ptr<DeltaState>> NewDeltaState(const DeltaShape& shape, int slots);

  // The launches that follow stay right if the GPU moves the rows of view() on, by up to `ahead` positions.
  void Begin(const Batch& batch, int ahead = 0);
  const BatchView& view() const { return view_; }

  void Rotate(const Heads& in, const Heads& out);
  void Attend(const Heads& queries, const Heads& keys, const Heads& values, float scale, Cache& cache,
              const Heads& out);
  void Delta(const DeltaInputs& in, const DeltaWeights& weights, DeltaState& state, const Rows& out);

 private:
  void AttendStepRows(AttentionArgs args, const FlashKernel& flash, const Access& access);
  void AttendBulkRows(AttentionArgs args, const FlashKernel& flash, const Access& access);

  Gpu& gpu_;
  Memory& scratch_;
  const Rope rope_;
  const Precision precision_;
  Memory turns_{gpu_}, table_{gpu_};

  BatchView view_;
  int ahead_ = 0;
  std::vector<RowInfo> rows_;
  std::vector<SequenceInfo> sequences_;
  std::vector<PageId> pages_;
};

}  // namespace caravan::cuda
