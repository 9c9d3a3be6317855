#include "model/memory/mapped_weights.h"

#include <algorithm>
#include <tuple>

#include "base/files/file.h"
#include "base/log.h"
#include "base/system/numa.h"
#include "model/slice.h"
#include "model/weights.h"

namespace caravan::model {
namespace {

// Progress is reported, and cancellation noticed, between pieces of this size.
constexpr int64_t kPieceBytes = 32 << 20;

// Gaps up to this size, such as a format's padding, cost less to read than to skip.
constexpr int64_t kGapBytes = 4096;

// Each locked region splits a mapping, and by default a process may have only 65,530 mappings.
constexpr size_t kMaxRegions = 8192;

// Returns the merged extents in file order, so that the disk reads them sequentially.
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

Status CheckSize(const CheckpointFile& file, int64_t size) {
  if (size == file.size) return OkStatus();
  return Error(StatusCode::kDataLoss, "{} has {} bytes, but had {} when its header was read; copy it again",
               file.path.string(), size, file.size);
}

Status CheckFile(const CheckpointFile& file, const RangeSet& ranges) {
  if (file.held && !ranges.Without(*file.held).empty()) {
    return Error(StatusCode::kFailedPrecondition, "{}: some of this worker's weights have not been downloaded",
                 file.name);
  }
  const StatusOr<File> opened = File::OpenToRead(file.path);
  if (absl::IsNotFound(opened.status())) {
    return Error(StatusCode::kNotFound,
                 "{} holds weights of this worker's layers and is not on its disk; copy it there", file.path.string());
  }
  RETURN_IF_ERROR(opened.status());
  ASSIGN_OR_RETURN(const int64_t size, opened->Size());
  return CheckSize(file, size);
}

}  // namespace

std::vector<RangeSet> RangesOf(std::span<const Weight* const> weights, size_t files) {
  std::vector<std::vector<ByteRange>> ranges(files);
  for (const Extent& extent : MergedExtents(weights)) {
    ranges[extent.file].push_back({extent.offset, extent.offset + extent.bytes});
  }
  return {std::make_move_iterator(ranges.begin()), std::make_move_iterator(ranges.end())};
}

Status CheckPresent(const Checkpoint& checkpoint, std::span<const RangeSet> ranges) {
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (!ranges[i].empty()) RETURN_IF_ERROR(CheckFile(checkpoint.files()[i], ranges[i]));
  }
  return OkStatus();
}

StatusOr<MappedWeights> MappedWeights::Map(const Checkpoint& checkpoint, std::span<const Weight* const> weights) {
  const std::vector<RangeSet> ranges = RangesOf(weights, checkpoint.files().size());
  RETURN_IF_ERROR(CheckPresent(checkpoint, ranges));
  MappedWeights mapped;
  mapped.files_.resize(ranges.size());
  for (const CheckpointFile& file : checkpoint.files()) mapped.partial_ = mapped.partial_ || file.held;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (ranges[i].empty()) continue;
    ASSIGN_OR_RETURN(mapped.files_[i], MappedFile::Open(checkpoint.files()[i].path));
    RETURN_IF_ERROR(CheckSize(checkpoint.files()[i], mapped.files_[i].size()));
  }
  return mapped;
}

kernels::Matrix MappedWeights::View(const Weight& weight) const {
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
  // Do not collapse pages into huge pages while a download may continue. Some kernels drop all of a file's cached pages
  // if it has collapsed ones and is opened for writing.
  bool joining = !partial_;
  int64_t total_bytes = 0, done_bytes = 0;
  for (const Extent& extent : extents) total_bytes += extent.bytes;
  for (const Extent& extent : extents) {
    for (int64_t at = 0, bytes = 0; at < extent.bytes; at += bytes) {
      bytes = std::min(kPieceBytes - (extent.offset + at) % kPieceBytes, extent.bytes - at);  // splits no huge page
      const MappedFile& file = files_[extent.file];
      RETURN_IF_ERROR(file.Populate(extent.offset + at, bytes));
      joining = joining && file.JoinPages(extent.offset + at, bytes);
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

void MappedWeights::Prefetch(const Weight& weight) const {
  for (const Extent& extent : MergedExtents(std::array{&weight}))
    files_[extent.file].Prefetch(extent.offset, extent.bytes);
}

std::vector<std::span<const std::byte>> MappedWeights::RegionsOf(std::span<const Weight* const> weights) const {
  const std::vector<RangeSet> ranges = RangesOf(weights, files_.size());
  for (int64_t unit = MappedFile::kHugePageBytes;; unit *= 2) {
    std::vector<std::span<const std::byte>> regions;
    for (size_t i = 0; i < ranges.size(); ++i) {
      const RangeSet pages = ranges[i].Aligned(unit, files_[i].size());
      for (const ByteRange& range : pages.ranges()) regions.emplace_back(files_[i].data() + range.begin, range.bytes());
    }
    if (regions.size() <= std::max(kMaxRegions, files_.size())) return regions;
  }
}

void MappedWeights::Release(const Extent& extent) const { files_[extent.file].Release(extent.offset, extent.bytes); }

void MappedWeights::Release(std::span<const Weight* const> weights) const {
  for (const Extent& extent : MergedExtents(weights)) Release(extent);
}

}  // namespace caravan::model
