#include "model/mapped_weights.h"

#include <algorithm>
#include <tuple>

#include "base/log.h"
#include "base/numa.h"
#include "model/slice.h"
#include "model/weights.h"

namespace caravan {
namespace {

// Progress is reported, and cancellation noticed, between pieces of this size.
constexpr int64_t kPieceBytes = 32 << 20;

// Gaps up to this size, such as a format's padding, cost less to read than to skip.
constexpr int64_t kGapBytes = 4096;

// In file order, so that a disk reads them in sequence.
std::vector<Extent> MergedExtents(std::span<const Weight* const> weights) {
  std::vector<Extent> extents;
  for (const Weight* weight : weights) {
    for (const Extent& extent : {weight->values, ScalesInUse(*weight)}) {
      if (extent.bytes > 0) extents.push_back(extent);
    }
  }
  std::ranges::sort(extents, {}, [](const Extent& extent) { return std::tuple(extent.file, extent.offset); });
  std::vector<Extent> merged;
  for (const Extent& extent : extents) {
    Extent* last = merged.empty() ? nullptr : &merged.back();
    if (last != nullptr && last->file == extent.file && extent.offset <= last->offset + last->bytes + kGapBytes) {
      last->bytes = std::max(last->bytes, extent.offset + extent.bytes - last->offset);
    } else {
      merged.push_back(extent);
    }
  }
  return merged;
}

StatusOr<MappedFile> MapUnchanged(const CheckpointFile& file) {
  StatusOr<MappedFile> mapped = MappedFile::Open(file.path);
  if (absl::IsNotFound(mapped.status())) {
    return Error(StatusCode::kNotFound,
                 "{} holds weights of this worker's layers and is not on its disk; copy it there", file.path.string());
  }
  if (mapped.ok() && mapped->size() != file.size) {
    return Error(StatusCode::kDataLoss, "{} has {} bytes, but had {} when its header was read; copy it again",
                 file.path.string(), mapped->size(), file.size);
  }
  return mapped;
}

}  // namespace

StatusOr<MappedWeights> MappedWeights::Map(const Checkpoint& checkpoint, std::span<const Weight* const> weights) {
  MappedWeights mapped;
  mapped.files_.resize(checkpoint.files().size());
  for (const Extent& extent : MergedExtents(weights)) {
    MappedFile& file = mapped.files_[extent.file];
    if (file.data() != nullptr) continue;
    ASSIGN_OR_RETURN(file, MapUnchanged(checkpoint.files()[extent.file]));
  }
  return mapped;
}

Matrix MappedWeights::View(const Weight& weight) const {
  CARAVAN_CHECK(weight.stored_cols == 0);
  return MatrixOf(weight, [this](const Extent& extent) {
    const MappedFile& file = files_[extent.file];
    CARAVAN_CHECK(extent.offset + extent.bytes <= file.size());
    return file.data() + extent.offset;
  });
}

Status MappedWeights::MakeResident(std::span<const Weight* const> weights, const ProgressCallback& progress,
                                   std::optional<int> numa_node) const {
  const std::vector<Extent> extents = MergedExtents(weights);
  int64_t total_bytes = 0, done_bytes = 0;
  for (const Extent& extent : extents) total_bytes += extent.bytes;
  for (const Extent& extent : extents) {
    for (int64_t at = 0; at < extent.bytes; at += kPieceBytes) {
      const int64_t bytes = std::min(kPieceBytes, extent.bytes - at);
      const MappedFile& file = files_[extent.file];
      RETURN_IF_ERROR(file.Populate(extent.offset + at, bytes));
      const std::span piece(file.data() + extent.offset + at, bytes);
      if (const Status moved = numa_node ? MoveToNumaNode(piece, *numa_node) : OkStatus(); !moved.ok()) {
        Log(LogLevel::kWarning, "weights stay on the NUMA node that first read them, which may be slower: {}",
            Message(moved));
        numa_node.reset();
      }
      done_bytes += bytes;
      if (progress && !progress(done_bytes, total_bytes)) return Error(StatusCode::kCancelled, "loading was cancelled");
    }
  }
  return OkStatus();
}

void MappedWeights::Release(const Extent& extent) const { files_[extent.file].Release(extent.offset, extent.bytes); }

void MappedWeights::Release(std::span<const Weight* const> weights) const {
  for (const Extent& extent : MergedExtents(weights)) Release(extent);
}

}  // namespace caravan
