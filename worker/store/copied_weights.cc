#include "worker/store/copied_weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/quantize/quantize.h"
#include "model/slice.h"

namespace caravan::worker {
namespace {

using Item = CopiedWeights::Item;

constexpr int64_t kAlignment = 64;

// How much of the originals each thread copies between one release and the next.
constexpr int64_t kPieceBytesPerThread = 2 << 20;

// The page cache keeps a huge page unless all of it is released at once, so each release reaches back this far.
constexpr int64_t kHugePageBytes = 2 << 20;

bool Converts(const Item& item) { return item.format != item.weight->format; }

int64_t RoomForValues(const Item& item) {
  return RoundUp(item.weight->rows * item.format->RowBytes(item.weight->cols), kAlignment);
}

int64_t RoomForScales(const Item& item) {
  return Converts(item) ? 0 : RoundUp(model::ScaleBytes(*item.weight), kAlignment);
}

// Writes `rows` of the copy at `out`, from the unsliced matrix `uncut`. Returns false if the copy's format cannot
// represent one of the values.
bool CopyRows(kernels::cpu::ThreadPool& pool, const Item& item, const kernels::Matrix& uncut, model::Slice rows,
              std::byte* out) {
  const model::Weight& weight = *item.weight;
  if (!Converts(item)) {
    model::CopyColumns(weight, uncut, rows, out, out + RoomForValues(item));
    return true;
  }
  // Each thread's scratch holds one full row, followed by the sliced columns of kQuantizeBatchRows rows.
  std::vector<std::vector<float>> scratch(pool.size(),
                                          std::vector<float>(uncut.cols + kernels::kQuantizeBatchRows * weight.cols));
  std::atomic<bool> representable = true;
  pool.ForEach(CeilDiv(rows.count, kernels::kQuantizeBatchRows), [&](int task, int thread) {
    const std::span<float> whole = std::span(scratch[thread]).first(uncut.cols);
    const int first = rows.first + task * kernels::kQuantizeBatchRows;
    float* const begin = whole.data() + whole.size();
    float* end = begin;
    for (int row = first; row < std::min(first + kernels::kQuantizeBatchRows, rows.end()); ++row) {
      kernels::DecodeRow(uncut, row, whole);
      end = std::copy_n(whole.begin() + weight.first_col, weight.cols, end);
    }
    std::byte* bytes = out + first * item.format->RowBytes(weight.cols);
    if (!kernels::QuantizeRows(*item.format, {begin, end}, weight.cols, bytes)) representable = false;
  });
  return representable;
}

}  // namespace

Status CopiedWeights::Copy(const model::Checkpoint& checkpoint, const model::MappedWeights& mapped,
                           std::span<const Item> items, int threads, const ProgressCallback& progress) {
  if (items.empty()) return OkStatus();
  int64_t total_bytes = 0;
  for (const Item& item : items) total_bytes += RoomForValues(item) + RoomForScales(item);
  RETURN_IF_ERROR(memory_.Reserve(total_bytes));
  bytes_ = total_bytes;
  kernels::cpu::ThreadPool pool(threads);
  std::vector<const model::Weight*> originals;
  for (int64_t done_bytes = 0; const Item& item : items) {
    const model::Weight& weight = *item.weight;
    const kernels::Matrix uncut = mapped.View(model::UnslicedOf(weight));
    const model::Extent& stored = weight.values;
    const bool last_use = &item == &items.back() || (&item + 1)->weight->values != stored;
    std::byte* out = memory_.As<std::byte>() + done_bytes;
    const auto piece_rows = static_cast<int>(CeilDiv(threads * kPieceBytesPerThread, uncut.RowBytes()));
    for (int first = 0; first < weight.rows; first += piece_rows) {
      const int end = std::min(first + piece_rows, weight.rows);
      if (!CopyRows(pool, item, uncut, {first, end - first}, out)) {
        return Invalid(
            "{}: the matrix at byte {} has a value that is not finite, or too large for {}; leave out `dense_type`",
            checkpoint.files()[stored.file].path.native(), stored.offset, item.format->name);
      }
      const int64_t begin = std::max<int64_t>(first * uncut.RowBytes() - kHugePageBytes, 0);
      if (last_use) mapped.Release(model::Extent{stored.file, stored.offset + begin, end * uncut.RowBytes() - begin});
      if (!progress(done_bytes + end * item.format->RowBytes(weight.cols), total_bytes)) {
        return Error(StatusCode::kCancelled, "loading was cancelled");
      }
    }
    const std::byte* scales = RoomForScales(item) == 0 ? nullptr : out + RoomForValues(item);
    const std::span memory(out, RoomForValues(item) + RoomForScales(item));
    copies_[&weight] = {{item.format, weight.rows, weight.cols, out, scales}, memory};
    done_bytes += std::ssize(memory);
    originals.push_back(&weight);
    if (last_use && weight.stored_cols != 0 && weight.scales.bytes > 0) mapped.Release(weight.scales);
  }
  mapped.Release(originals);  // also releases their scales, and the pages that they share
  return OkStatus();
}

const kernels::Matrix* CopiedWeights::Find(const model::Weight& weight) const {
  const auto found = copies_.find(&weight);
  return found == copies_.end() ? nullptr : &found->second.matrix;
}

void CopiedWeights::Release(const model::Weight& weight) const {
  const std::span<std::byte> copy = copies_.at(&weight).memory;
  const int64_t page = sysconf(_SC_PAGESIZE), offset = copy.data() - memory_.As<std::byte>();
  const int64_t begin = RoundUp(offset, page), end = (offset + std::ssize(copy)) / page * page;
  if (begin < end) madvise(memory_.As<std::byte>() + begin, end - begin, MADV_DONTNEED);
}

}  // namespace caravan::worker
