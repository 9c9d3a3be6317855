// The operations that token mixers use: RoPE, attention over the KV cache, and the delta rule.
#pragma once

#include "kernels/cuda/gpu/attention.h"
#include "kernels/cuda/memory.h"
#include "kernels/device.h"

namespace caravan::kernels::cuda {

// Device describes the public functions.
class Mixers {
 public:
  Mixers(Gpu& gpu, Memory& scratch) : gpu_(gpu), scratch_(scratch) {}

  StatusOr<std::unique_ptr<RopeTable>> PlaceRope(const Rope& rope);
  StatusOr<std::unique_ptr<KvCache>> NewKvCache(const CacheShape& shape, int pages);
  StatusOr<std::unique_ptr<DeltaState>> NewDeltaState(const DeltaShape& shape, int slots);

  // The launches that follow stay valid if the GPU itself advances the rows of view() by up to `ahead` positions.
  void Begin(const Batch& batch, int ahead = 0);
  const BatchView& view() const { return view_; }

  void Rotate(const Heads& in, const RopeTable& rope, const Heads& out);
  void StoreKv(const Heads& keys, const Heads& values, KvCache& cache);
  void Attend(const Heads& queries, const KvCache& cache, const AttentionOptions& options, const Heads& out);
  void Decay(const DecayWeights& weights, const Heads& values);
  void Delta(const DeltaInputs& in, const float* conv, DeltaState& state, const Rows& out);

 private:
  void AttendDecodeRows(AttentionArgs args, const FlashKernel& flash, const Access& access);
  void AttendPrefillRows(AttentionArgs args, const FlashKernel& flash, const Access& access);

  Gpu& gpu_;
  Memory& scratch_;
  Memory table_{gpu_};

  BatchView view_;
  int ahead_ = 0;
  std::vector<RowInfo> rows_;
  std::vector<SequenceInfo> sequences_;
  std::vector<PageId> pages_;
};

}  // namespace caravan::kernels::cuda
