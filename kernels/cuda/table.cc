#include "kernels/cuda/table.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/format_table.h"
#include "kernels/cuda/moves.h"

namespace caravan::kernels::cuda {
namespace {

void Expand(Queue& queue, const Format& format, const Memory& incoming, const std::byte* scales, const Rows& out) {
  queue.Launch(KernelsOf(format).expand, {out.count, CeilDiv(out.width, kExpandThreads), 1, kExpandThreads},
               {reinterpret_cast<const uint8_t*>(incoming.data()), reinterpret_cast<const uint8_t*>(scales),
                reinterpret_cast<std::byte*>(out.data), out.stride, 0, out.count, out.width},
               {{incoming.region()}, {out}});
}

}  // namespace

Status EmbeddingTable::Pin() {
  const Matrix source = matrix_;
  Matrix own{source.format, source.rows, source.cols};
  if (own.format == FindFormat("MXFP8_TILED")) own.format = FindFormat("MXFP8");  // one row's scales are contiguous
  const Tiling& tiling = TilingOf(*own.format);
  const int blocks = tiling.scale_entry_bytes > 0 ? own.cols / tiling.unit_values : 0;
  const int64_t stride = RoundUp(own.RowBytes() + int64_t{blocks} * tiling.scale_entry_bytes, 16);
  ASSIGN_OR_RETURN(pinned_, AllocatePinned(own.rows * stride));
  for (int row = 0; row < own.rows; ++row) {
    std::byte* const scales =
        std::copy_n(source.values + row * own.RowBytes(), own.RowBytes(), pinned_.get() + row * stride);
    for (int block = 0; block < blocks; ++block) {
      std::copy_n(source.scales + ScaleOffset(source, row, block), tiling.scale_entry_bytes,
                  scales + ScaleOffset(own, 0, block));
    }
  }
  matrix_ = own;
  stride_ = stride;
  copied = true;
  return OkStatus();
}

Matrix EmbeddingTable::RowOf(TokenId token) const {
  const int64_t bytes = matrix_.RowBytes();
  if (!pinned_)
    return {matrix_.format, 1, matrix_.cols, matrix_.values + token * bytes, matrix_.scales, matrix_.scale_row + token};
  const std::byte* const row = pinned_.get() + token * stride_;
  return {matrix_.format, 1, matrix_.cols, row, row + bytes};
}

// Rows are uploaded in their stored format, unless their scales are in a separate tensor. Those are decoded first.
void EmbeddingTable::Embed(Queue& queue, Memory& incoming, std::span<const TokenId> tokens, const Rows& out) const {
  constexpr int kChunkRows = 256;
  const bool decode = TilingOf(*matrix_.format).scale_entry_bytes > 0;
  const Format& format = decode ? *FindFormat("F32") : *matrix_.format;
  const int64_t row_bytes = format.RowBytes(matrix_.cols);
  for (int first = 0; first < out.count; first += kChunkRows) {
    const Rows rows = out.Slice(first, std::min(kChunkRows, out.count - first));
    Upload(queue, incoming, rows.count * row_bytes, [&](std::byte* row) {
      for (const TokenId token : tokens.subspan(first, rows.count)) {
        if (decode) {
          DecodeRow(RowOf(token), 0, std::span(reinterpret_cast<float*>(row), matrix_.cols));
        } else {
          std::memcpy(row, RowOf(token).values, row_bytes);
        }
        row += row_bytes;
      }
    });
    Expand(queue, format, incoming, nullptr, rows);
  }
}

void EmbeddingTable::Embed(Queue& queue, Memory& incoming, const TokenId* token, const Rows& out) const {
  CARAVAN_CHECK(pinned_ && out.count == 1);
  const int words = static_cast<int>(stride_ / 4);
  auto* const row = incoming.ReserveScratch<float>(words);
  if (queue.failed()) return;
  Map(queue, MapArgs::Kind::kCopy, {reinterpret_cast<float*>(pinned_.get()), matrix_.rows, words, words},
      {row, 1, words, words}, token);
  Expand(queue, *matrix_.format, incoming, incoming.data() + matrix_.RowBytes(), out);
}

}  // namespace caravan::kernels::cuda
