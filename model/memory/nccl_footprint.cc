#include "model/memory/nccl_footprint.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/footprint.h"
#include "model/memory/scratch.h"

namespace caravan::model {
namespace {

// Estimates of NCCL's kernels, and of a communicator's channels.
constexpr int64_t kLibraryBytes = 256 << 20;
constexpr int64_t kCommunicatorBytes = 256 << 20;

int64_t BufferBytes(int64_t floats) { return kernels::cuda::AllocationBytes(floats * int64_t{sizeof(float)}); }

}  // namespace

NcclSizes NcclSizesOf(const Model& model, const StageSpec& spec) {
  const auto before = [&](int layer) { return int64_t{spec.step_tokens} * model.hidden * model.VectorsBefore(layer); };
  return {.in = spec.layers.begin > 0 ? before(spec.layers.begin) : 0,
          .exchange = LargestExchange(model, spec),
          .out = spec.layers.end < model.LayerCount() && spec.share.member == 0 ? before(spec.layers.end) : 0};
}

// Whole multiples of 16 bytes, which NCCL moves fastest.
int64_t NcclPieceFloats(int64_t floats, int members) { return RoundUp(CeilDiv(floats, members), 4); }

int64_t NcclTermFloats(int64_t floats, int members) {
  const int64_t whole = RoundUp(members == 2 ? floats : std::min(floats, kNcclShortSumFloats), 4);
  return (members - 1) * std::max(whole, NcclPieceFloats(floats, members));
}

int64_t NcclGpuBytes(const Model& model, const StageSpec& spec) {
  const NcclSizes sizes = NcclSizesOf(model, spec);
  const int communicators = (sizes.in > 0) + (sizes.exchange > 0) + (sizes.out > 0);
  if (communicators == 0) return 0;
  return kLibraryBytes + communicators * kCommunicatorBytes + BufferBytes(sizes.in) +
         kNcclSendBuffers * BufferBytes(sizes.out) + BufferBytes(sizes.exchange) +
         BufferBytes(NcclTermFloats(sizes.exchange, spec.share.size()));
}

}  // namespace caravan::model
