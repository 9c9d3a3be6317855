// How quantized weights lie in GPU memory. Their bytes are those of the file, in another order.
//
// A matrix is cut into *strips* of 16 rows, and a strip into *tiles* of 128 columns, or 256 for a format with blocks of
// that size. Strips are contiguous, so a warp streams one from start to end. A tile holds *units*, which are blocks (or
// 32 values of a plain float format), as planes: first every unit's whole 16-byte chunks, then its remaining words, its
// last bytes, its leading bytes and its separate scale. So every read is aligned, and the lanes' reads have no bank
// conflicts.
#pragma once

#include "kernels/cuda/gpu/launch.h"

namespace caravan::kernels::cuda {

inline constexpr int kStripRows = 16;

struct Tiling {
  int unit_values, unit_bytes, lead, scale_entry_bytes;
  bool wide;  // a unit has more than 32 values, so lanes share it
  int columns, units;
  int body, words, rest;  // a unit's bytes in chunks, in further words, and after those
  int words_plane, rest_plane, lead_plane, scale_plane, bytes;

  CARAVAN_INLINE constexpr explicit Tiling(const formats::Layout& layout)
      : unit_values(layout.values < 32 ? 32 : layout.values),
        unit_bytes(unit_values / layout.values * layout.bytes),
        lead(layout.lead),
        scale_entry_bytes(layout.scale_entry_bytes),
        wide(unit_values > 32),
        columns(unit_values > kPiece ? unit_values : kPiece),
        units(kStripRows * columns / unit_values),
        body((unit_bytes - lead) / 16 * 16),
        words((unit_bytes - lead - body) / 4 * 4),
        rest(unit_bytes - lead - body - words),
        words_plane(units * body),
        rest_plane(words_plane + units * words),
        lead_plane(rest_plane + units * rest),
        scale_plane(lead_plane + units * lead),
        bytes(scale_plane + units * scale_entry_bytes) {}

  // Where in the tile a unit has the byte at `offset`.
  CARAVAN_INLINE constexpr int Place(int unit, int offset) const {
    if (offset < lead) return lead_plane + unit * lead + offset;
    const auto at = static_cast<unsigned>(offset - lead);
    const unsigned in_body = body;
    const unsigned in_words = body + words;
    if (at < in_body) return static_cast<int>(wide ? unit * body + at : (at / 16 * units + unit) * 16 + at % 16);
    if (at < in_words) return static_cast<int>(words_plane + ((at - body) / 4 * units + unit) * 4 + at % 4);
    return static_cast<int>(rest_plane + unit * rest + (at - in_words));
  }

  CARAVAN_INLINE constexpr int64_t MatrixBytes(int rows, int cols) const {
    return int64_t{Ceil(rows, kStripRows)} * Ceil(cols, columns) * bytes;
  }
};

}  // namespace caravan::kernels::cuda
