#include "worker/store/converted_weights.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/quantize/quantize.h"

namespace caravan {
namespace {

constexpr int64_t kAlignment = 64;

// Of the originals, between one release and the next.
constexpr int64_t kPieceBytesPerThread = 2 << 20;

// The page cache keeps a huge page unless all of it is released at once, so each release reaches back this far.
constexpr int64_t kHugePageBytes = 2 << 20;

int64_t RoomFor(const Weight& weight, const Format& format) {
  return RoundUp(weight.rows * format.RowBytes(weight.cols), kAlignment);
}

// Rows `first` to `first + rows` of the matrix at `out`. False if they hold a value that `format` cannot.
bool ConvertRows(cpu::ThreadPool& pool, const Matrix& from, int first, int rows, const Format& format, std::byte* out) {
  std::vector<std::vector<float>> scratch(pool.size(), std::vector<float>(from.cols));
  std::atomic<bool> sound = true;
  pool.ForEach(rows, [&](int task, int thread) {
    const int row = first + task;
    DecodeRow(from, row, scratch[thread]);
    if (!QuantizeRow(format, scratch[thread], out + row * format.RowBytes(from.cols))) sound = false;
  });
  return sound;
}

}  // namespace

Status ConvertedWeights::Convert(const Checkpoint& checkpoint, const MappedWeights& mapped,
                                 std::span<const Weight* const> weights, const Format& format, int threads,
                                 const ProgressCallback& progress) {
  int64_t total_bytes = 0;
  for (const Weight* weight : weights) total_bytes += RoomFor(*weight, format);
  RETURN_IF_ERROR(memory_.Reserve(total_bytes));
  cpu::ThreadPool pool(threads);
  for (int64_t done_bytes = 0; const Weight* weight : weights) {
    const Matrix from = mapped.View(*weight);
    const Extent& stored = weight->values;
    std::byte* out = memory_.As<std::byte>() + done_bytes;
    const auto piece_rows = static_cast<int>(CeilDiv(threads * kPieceBytesPerThread, from.RowBytes()));
    for (int first = 0; first < from.rows; first += piece_rows) {
      const int end = std::min(first + piece_rows, from.rows);
      if (!ConvertRows(pool, from, first, end - first, format, out)) {
        return Invalid(
            "{}: the matrix at byte {} has a value that is not finite, or too large for {}; leave out `dense_type`",
            checkpoint.files()[stored.file].path.native(), stored.offset, format.name);
      }
      const int64_t begin = std::max<int64_t>(first * from.RowBytes() - kHugePageBytes, 0);
      mapped.Release(Extent{stored.file, stored.offset + begin, end * from.RowBytes() - begin});
      if (!progress(done_bytes + end * format.RowBytes(from.cols), total_bytes)) {
        return Error(StatusCode::kCancelled, "loading was cancelled");
      }
    }
    matrices_[weight] = {&format, from.rows, from.cols, out};
    done_bytes += RoomFor(*weight, format);
  }
  mapped.Release(weights);  // with their scales, and the pages that they share with each other
  return OkStatus();
}

const Matrix* ConvertedWeights::Find(const Weight& weight) const {
  const auto found = matrices_.find(&weight);
  return found == matrices_.end() ? nullptr : &found->second;
}

}  // namespace caravan
