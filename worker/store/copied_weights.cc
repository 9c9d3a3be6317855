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

namespace caravan {
namespace {

using Order = CopiedWeights::Order;

constexpr int64_t kAlignment = 64;

// Of the originals, between one release and the next.
constexpr int64_t kPieceBytesPerThread = 2 << 20;

// The page cache keeps a huge page unless all of it is released at once, so each release reaches back this far.
constexpr int64_t kHugePageBytes = 2 << 20;

bool Converts(const Order& order) { return order.format != order.weight->format; }

int64_t RoomForValues(const Order& order) {
  return RoundUp(order.weight->rows * order.format->RowBytes(order.weight->cols), kAlignment);
}

int64_t RoomForScales(const Order& order) {
  return Converts(order) ? 0 : RoundUp(ScaleBytes(*order.weight), kAlignment);
}

// Makes `rows` of the copy at `out` from the matrix `uncut`. False if they hold a value that its format cannot.
bool CopyRows(cpu::ThreadPool& pool, const Order& order, const Matrix& uncut, Slice rows, std::byte* out) {
  const Weight& weight = *order.weight;
  if (!Converts(order)) {
    CopyColumns(weight, uncut, rows, out, out + RoomForValues(order));
    return true;
  }
  // For each thread, a whole row and then the slice's part of several.
  std::vector<std::vector<float>> scratch(pool.size(),
                                          std::vector<float>(uncut.cols + kQuantizedTogether * weight.cols));
  std::atomic<bool> sound = true;
  pool.ForEach(CeilDiv(rows.count, kQuantizedTogether), [&](int task, int thread) {
    const std::span<float> whole = std::span(scratch[thread]).first(uncut.cols);
    const int first = rows.first + task * kQuantizedTogether;
    float* const begin = whole.data() + whole.size();
    float* end = begin;
    for (int row = first; row < std::min(first + kQuantizedTogether, rows.end()); ++row) {
      DecodeRow(uncut, row, whole);
      end = std::copy_n(whole.begin() + weight.first_col, weight.cols, end);
    }
    std::byte* bytes = out + first * order.format->RowBytes(weight.cols);
    if (!QuantizeRows(*order.format, {begin, end}, weight.cols, bytes)) sound = false;
  });
  return sound;
}

}  // namespace

Status CopiedWeights::Copy(const Checkpoint& checkpoint, const MappedWeights& mapped, std::span<const Order> orders,
                           int threads, const ProgressCallback& progress) {
  if (orders.empty()) return OkStatus();
  int64_t total_bytes = 0;
  for (const Order& order : orders) total_bytes += RoomForValues(order) + RoomForScales(order);
  RETURN_IF_ERROR(memory_.Reserve(total_bytes));
  bytes_ = total_bytes;
  cpu::ThreadPool pool(threads);
  std::vector<const Weight*> originals;
  for (int64_t done_bytes = 0; const Order& order : orders) {
    const Weight& weight = *order.weight;
    const Matrix uncut = mapped.View(UncutOf(weight));
    const Extent& stored = weight.values;
    const bool last_use = &order == &orders.back() || (&order + 1)->weight->values != stored;
    std::byte* out = memory_.As<std::byte>() + done_bytes;
    const auto piece_rows = static_cast<int>(CeilDiv(threads * kPieceBytesPerThread, uncut.RowBytes()));
    for (int first = 0; first < weight.rows; first += piece_rows) {
      const int end = std::min(first + piece_rows, weight.rows);
      if (!CopyRows(pool, order, uncut, {first, end - first}, out)) {
        return Invalid(
            "{}: the matrix at byte {} has a value that is not finite, or too large for {}; leave out `dense_type`",
            checkpoint.files()[stored.file].path.native(), stored.offset, order.format->name);
      }
      const int64_t begin = std::max<int64_t>(first * uncut.RowBytes() - kHugePageBytes, 0);
      if (last_use) mapped.Release(Extent{stored.file, stored.offset + begin, end * uncut.RowBytes() - begin});
      if (!progress(done_bytes + end * order.format->RowBytes(weight.cols), total_bytes)) {
        return Error(StatusCode::kCancelled, "loading was cancelled");
      }
    }
    const std::byte* scales = RoomForScales(order) == 0 ? nullptr : out + RoomForValues(order);
    const std::span memory(out, RoomForValues(order) + RoomForScales(order));
    copies_[&weight] = {{order.format, weight.rows, weight.cols, out, scales}, memory};
    done_bytes += std::ssize(memory);
    originals.push_back(&weight);
    if (last_use && weight.stored_cols != 0 && weight.scales.bytes > 0) mapped.Release(weight.scales);
  }
  mapped.Release(originals);  // with their scales, and the pages that they share with each other
  return OkStatus();
}

const Matrix* CopiedWeights::Find(const Weight& weight) const {
  const auto found = copies_.find(&weight);
  return found == copies_.end() ? nullptr : &found->second.matrix;
}

void CopiedWeights::Release(const Weight& weight) const {
  const std::span<std::byte> copy = copies_.at(&weight).memory;
  const int64_t page = sysconf(_SC_PAGESIZE), offset = copy.data() - memory_.As<std::byte>();
  const int64_t begin = RoundUp(offset, page), end = (offset + std::ssize(copy)) / page * page;
  if (begin < end) madvise(memory_.As<std::byte>() + begin, end - begin, MADV_DONTNEED);
}

}  // namespace caravan
