#include "kernels/cuda/uploader.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/format_table.h"

namespace caravan::kernels::cuda {
namespace {

constexpr int64_t kPieceBytes = 256 << 10;
constexpr int64_t kAlignment = 64;

// The bytes of the scale tensor that some rows need.
std::pair<int64_t, int64_t> ScaleRange(const Matrix& matrix, int first, int rows) {
  const Tiling& tiling = TilingOf(*matrix.format);
  if (tiling.scale_entry_bytes == 0) return {0, 0};
  std::pair<int64_t, int64_t> range(INT64_MAX, 0);
  for (int row = first; row < first + rows; ++row) {
    range.first = std::min(range.first, ScaleOffset(matrix, row, 0));
    range.second = std::max(range.second,
                            ScaleOffset(matrix, row, matrix.cols / tiling.unit_values - 1) + tiling.scale_entry_bytes);
  }
  return range;
}

}  // namespace

int64_t Uploader::Pack(const std::byte* source, int64_t bytes) {
  const int64_t start = packed_bytes_;
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    pieces_.push_back({source + done, start + done, std::min(kPieceBytes, bytes - done)});
  }
  packed_bytes_ += RoundUp(bytes, kAlignment);
  return start;
}

void Uploader::Add(const Matrix& matrix, const GpuMatrices& placed, int index) {
  const int64_t part_strips = std::clamp<int64_t>(kUploadBytes / 4 / (matrix.RowBytes() * kStripRows), 1, 1 << 15);
  const int part_rows = static_cast<int>(part_strips) * kStripRows;
  for (int first = 0; first < matrix.rows; first += part_rows) {
    GpuMatrices part = placed;
    part.rows = std::min(part_rows, matrix.rows - first);
    part.data += index * placed.matrix_bytes + PlacedBytes(*matrix.format, first, matrix.cols, placed.precision);
    const int64_t bytes = part.rows * matrix.RowBytes();
    const auto [scales_begin, scales_end] = ScaleRange(matrix, first, part.rows);
    const int64_t room = bytes + scales_end - scales_begin + 2 * kAlignment;
    if (room > kUploadBytes) return queue_.Fail(Invalid("a matrix of {} columns is too wide for the GPU", matrix.cols));
    if (packed_bytes_ + room > kUploadBytes) Send();
    const int64_t values_at = Pack(matrix.values + first * matrix.RowBytes(), bytes);
    const int64_t scales_at = Pack(matrix.scales + scales_begin, scales_end - scales_begin) - scales_begin;
    parts_.push_back({part, values_at, scales_at, matrix.scale_row + first});
  }
}

Status Uploader::Transfer() {
  constexpr std::string_view kAction = "sending weights to the GPU";
  RETURN_IF_ERROR(gpu_buffer_.Reserve(kUploadBytes));
  cudaStream_t stream = queue_.Flush();
  Buffer& buffer = buffers_[next_buffer_];
  next_buffer_ = (next_buffer_ + 1) % kUploadBuffers;
  if (!buffer.sent) {
    ASSIGN_OR_RETURN(buffer.memory, AllocatePinned(kUploadBytes));
    cudaEvent_t event = nullptr;
    RETURN_IF_ERROR(Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), kAction));
    buffer.sent.reset(event);
  }
  RETURN_IF_ERROR(Check(cudaEventSynchronize(buffer.sent.get()), kAction));
  pool_.ForEach(static_cast<int>(pieces_.size()), [&](int i, int /*thread*/) {
    std::memcpy(buffer.memory.get() + pieces_[i].offset, pieces_[i].source, pieces_[i].bytes);
  });
  RETURN_IF_ERROR(
      Check(cudaMemcpyAsync(gpu_buffer_.data(), buffer.memory.get(), packed_bytes_, cudaMemcpyHostToDevice, stream),
            kAction));
  RETURN_IF_ERROR(Check(cudaEventRecord(buffer.sent.get(), stream), kAction));

  const auto* uploaded = reinterpret_cast<const uint8_t*>(gpu_buffer_.data());
  for (const auto& [part, values_at, scales_at, scale_row] : parts_) {
    const FormatKernels kernels = KernelsOf(*part.format);
    const Unpacking unpacking{
        uploaded + values_at, uploaded + scales_at, part.data, part.cols, scale_row, part.rows, part.cols};
    if (part.precision == Precision::kFloat) {
      queue_.Launch(kernels.expand, {part.rows, CeilDiv(part.cols, kExpandThreads), 1, kExpandThreads}, unpacking, {});
    } else {
      const int tiles = CeilDiv(part.cols, TilingOf(*part.format).columns);
      queue_.Launch(kernels.tile, {tiles, CeilDiv(part.rows, kStripRows), 1, kTileThreads}, unpacking, {});
    }
  }
  queue_.FlushWithoutGraph();
  return OkStatus();
}

void Uploader::Send() {
  if (!parts_.empty() && !queue_.failed()) queue_.Fail(Transfer());
  pieces_.clear();
  parts_.clear();
  packed_bytes_ = 0;
}

}  // namespace caravan::kernels::cuda
