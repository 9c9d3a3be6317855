#include "worker/store/read_weights.h"

#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "base/files/uncached_file.h"
#include "base/parallel_job.h"
#include "model/memory/mapped_weights.h"
#include "model/slice.h"
#include "model/weights.h"

namespace caravan::worker {
namespace {

// Network storage needs several large requests in flight to fill its link.
constexpr int kReaders = 8;
constexpr int64_t kPieceBytes = 16 << 20;

struct Piece {
  const UncachedFile* file;
  int64_t offset;
  std::span<std::byte> out;
};

}  // namespace

Status ReadWeights::Read(const model::Checkpoint& checkpoint, std::span<const model::Weight* const> weights,
                         const ProgressCallback& progress) {
  std::vector<model::RangeSet> ranges = model::RangesOf(weights, checkpoint.files().size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    ranges[i] = ranges[i].Aligned(UncachedFile::kAlignment, checkpoint.files()[i].size);
    bytes_ += RoundUp(ranges[i].bytes(), UncachedFile::kAlignment);
  }
  RETURN_IF_ERROR(memory_.Reserve(static_cast<int64_t>(bytes_)));

  ParallelJob job("loading", progress);
  std::vector<UncachedFile> files(ranges.size());
  std::vector<Piece> pieces;
  auto* next = memory_.As<std::byte>();
  for (int i = 0; i < std::ssize(ranges); ++i) {
    if (ranges[i].empty()) continue;
    ASSIGN_OR_RETURN(files[i], UncachedFile::Open(checkpoint.files()[i].path));
    job.Expect(ranges[i].bytes());
    for (const model::ByteRange& range : ranges[i].ranges()) {
      const std::span<std::byte> run = runs_[{i, range.end}] = std::span(next, range.bytes());
      for (int64_t at = 0; at < range.bytes(); at += kPieceBytes) {
        pieces.push_back({&files[i], range.begin + at, run.subspan(at, std::min(kPieceBytes, range.bytes() - at))});
      }
      next += RoundUp(range.bytes(), UncachedFile::kAlignment);
    }
  }
  return job.Run(pieces.size(), kReaders, [&](size_t i) {
    const Piece& piece = pieces[i];
    RETURN_IF_ERROR(piece.file->ReadAt(piece.offset, std::ssize(piece.out), piece.out.data()));
    return job.Advance(std::ssize(piece.out));
  });
}

const std::byte* ReadWeights::Find(const model::Extent& extent) const {
  const auto run = runs_.lower_bound({extent.file, extent.offset + extent.bytes});
  if (run == runs_.end() || run->first.first != extent.file) return nullptr;
  const int64_t begin = run->first.second - std::ssize(run->second);
  return begin <= extent.offset ? run->second.data() + (extent.offset - begin) : nullptr;
}

bool ReadWeights::Has(const model::Weight& weight) const {
  const model::Extent scales = model::ScalesInUse(weight);
  return !weight.empty() && Find(weight.values) != nullptr && (scales.bytes == 0 || Find(scales) != nullptr);
}

kernels::Matrix ReadWeights::View(const model::Weight& weight) const {
  CARAVAN_CHECK(weight.stored_cols == 0 && Has(weight));
  // A Matrix points at the start of its whole scale tensor, but only the scales of its own rows were read.
  const model::Extent scales = model::ScalesInUse(weight);
  return model::MatrixOf(weight, [&](const model::Extent& extent) {
    return extent == weight.values ? Find(extent) : Find(scales) - (scales.offset - extent.offset);
  });
}

}  // namespace caravan::worker
