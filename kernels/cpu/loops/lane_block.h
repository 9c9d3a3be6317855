// Reads weights with one row in each lane. A block is transposed as it is loaded, while it is still packed; after that
// nothing crosses lanes, scales included, and a row's sum is built in the same order for one token or many.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops/read_ahead.h"
#include "kernels/formats/grid.h"
#include "kernels/formats/scalar.h"

namespace caravan::kernels::cpu {

// One row for each lane, consecutive in the matrix. Lanes past the matrix's end repeat its last row.
template <class Format, class Isa>
class LaneRows {
  using U = typename Isa::U;
  static constexpr int kScaleEntryBytes = Format::kLayout.scale_entry_bytes;

 public:
  LaneRows() = default;
  CARAVAN_INLINE LaneRows(const Matrix& matrix, int first_row) {
    const int64_t row_bytes = RowBytes<Format>(matrix);
    for (int lane = 0; lane < Isa::kLanes; ++lane) {
      const int row = first_row + lane < matrix.rows ? first_row + lane : matrix.rows - 1;
      starts_[lane] = matrix.values + row * row_bytes;
      if constexpr (kScaleEntryBytes > 0)
        scale_starts_[lane] = matrix.scales + ScaleEntryOffset(matrix.scale_row + row, 0, matrix.cols);
    }
    if constexpr (kScaleEntryBytes > 0) {
      cols_ = matrix.cols;
      scales_ahead_ = matrix.scales + ScaleEntryOffset(matrix.scale_row + first_row + kTileRows, 0, cols_);
      row_scale_bytes_ = ScaleEntryOffset(0, cols_ / Format::kLayout.values - 1, cols_) + kScaleEntryBytes;
      // Entries are read 16 bytes at a time, which may run on into the next row's, but not past the last row's.
      const std::byte* last = matrix.scales + ScaleEntryOffset(matrix.scale_row + matrix.rows - 1, 0, cols_);
      bool before_last = true;
      for (const std::byte* start : scale_starts_) before_last = before_last && start + 16 <= last;
      readable_bytes_ = row_scale_bytes_ + (before_last ? 16 : 0);
    }
  }

  CARAVAN_INLINE const std::byte* const* starts() const { return starts_; }

  // A block's entries in the separate scale tensor. Blocks must come in order.
  CARAVAN_INLINE U ScaleEntry(unsigned block) {
    const unsigned place =
        block % (ScaleEntryOffset(0, 7, cols_) < 16 ? 8 : 4);  // among those that are loaded together
    if (place == 0) LoadScaleEntry(ScaleEntryOffset(0, block, cols_));
    const uint64_t offset = ScaleEntryOffset(0, place, cols_);
    return scale_entry_[offset / 4] >> (8 * (offset % 4)) & (~0U >> (32 - 8 * kScaleEntryBytes));
  }

  // Room for the current block's codebook entries.
  alignas(64) uint32_t entries[formats::GridFormat<Format> ? 64 : 1][Isa::kLanes];

 private:
  // In every format, the offset is that of the row plus that of the block.
  CARAVAN_INLINE static int64_t ScaleEntryOffset(int row, int block, int cols) {
    return Format::ScaleIndex(row, block, cols) * kScaleEntryBytes;
  }

  CARAVAN_INLINE void LoadScaleEntry(int64_t offset) {
    Repeat<(8 * kScaleEntryBytes * Isa::kLanes + 63) / 64>([&](int line) CARAVAN_INLINE_LAMBDA {
      __builtin_prefetch(scales_ahead_ + offset * Isa::kLanes + 64 * int64_t{line}, 0, 2);
    });
    if (offset + 16 <= readable_bytes_) [[likely]]
      return Isa::LoadAcross(scale_starts_, offset, scale_entry_);
    uint32_t words[4][Isa::kLanes];
    CopyLastScaleEntries(offset, words);
    Repeat<4>([&](int w) CARAVAN_INLINE_LAMBDA { scale_entry_[w] = Isa::template Load<U>(words[w]); });
  }

  [[gnu::noinline]] void CopyLastScaleEntries(int64_t offset, uint32_t (*words)[Isa::kLanes]) const {
    for (int lane = 0; lane < Isa::kLanes; ++lane) {
      uint32_t own[4] = {};
      std::memcpy(own, scale_starts_[lane] + offset, row_scale_bytes_ - offset);
      for (int w = 0; w < 4; ++w) words[w][lane] = own[w];
    }
  }

  const std::byte* starts_[Isa::kLanes];
  const std::byte* scale_starts_[kScaleEntryBytes > 0 ? Isa::kLanes : 1];
  const std::byte* scales_ahead_;
  int cols_;
  int64_t row_scale_bytes_, readable_bytes_;  // from a row's first entry
  U scale_entry_[4];
};

template <class Format, class Isa>
struct TileRows {
  static constexpr int kVectors = kTileRows / Isa::kLanes;

  CARAVAN_INLINE TileRows(const Matrix& weights, int first_row) {
    for (int v = 0; v < kVectors; ++v) vectors[v] = {weights, first_row + v * Isa::kLanes};
  }

  LaneRows<Format, Isa> vectors[kVectors];
};

// The block reader of formats/block.h, for step number `step` of each row.
template <class Format, class Isa>
class LaneBlock {
  using U = typename Isa::U;
  using F = typename Isa::F;

  static constexpr int kBytes = formats::kStepBytes<Format>;
  static constexpr int kLead = Format::kLayout.lead;
  static constexpr int kWords = (kBytes - kLead) / 4;
  static constexpr int kTail = kBytes - kLead - 4 * kWords;
  static_assert(kWords >= 4 && (kLead == 0 || kTail == 0));

 public:
  // No load leaves the block: the last four words may overlap the ones before.
  CARAVAN_INLINE LaneBlock(LaneRows<Format, Isa>& rows, unsigned step, auto& ahead) : entries_(rows.entries) {
    const int64_t start = int64_t{step} * kBytes;
    constexpr int kQuads = (kWords + 3) / 4;
    constexpr int kWide = Isa::kWordsAcross;
    Repeat<kQuads>([&](int i) CARAVAN_INLINE_LAMBDA {
      const int word = 4 * i + 4 <= kWords ? 4 * i : kWords - 4;
      if (4 * i >= kWords / kWide * kWide) {
        Isa::LoadAcross(rows.starts(), start + (kLead + 4 * word), words_ + word);
      } else if (word % kWide == 0) {
        Isa::template LoadAcross<kWide>(rows.starts(), start + (kLead + 4 * word), words_ + word);
      }
      ahead.template WhileLoading<kQuads>(i);
    });
    if constexpr (kLead + kTail > 0) {
      U edge[4];
      Isa::LoadAcross(rows.starts(), start + (kLead > 0 ? 0 : kBytes - 16), edge);
      edge_ = edge[kLead > 0 ? 0 : 3];
    }
    if constexpr (Format::kLayout.scale_entry_bytes > 0) scale_entry_ = rows.ScaleEntry(step);
    if constexpr (formats::GridFormat<Format>) LookUpEntries();
  }

  CARAVAN_INLINE U Word(int offset) const { return words_[(offset - kLead) / 4]; }
  CARAVAN_INLINE U Short(int offset) const { return Around(offset) >> (8 * ByteIn(offset)) & 0xffff; }
  CARAVAN_INLINE U Byte(int offset) const { return Around(offset) >> (8 * ByteIn(offset)) & 0xff; }
  CARAVAN_INLINE F Half(int offset) const { return Isa::HalfIn(Around(offset), ByteIn(offset) / 2); }
  CARAVAN_INLINE U ScaleEntry() const { return scale_entry_; }

  CARAVAN_INLINE static F Float(U bits) { return F(bits); }
  CARAVAN_INLINE static F HalfIn(U word, int which) { return Isa::HalfIn(word, which); }
  template <formats::NibbleTable kTable>
  CARAVAN_INLINE static U Lookup(U nibbles) {
    return Isa::Lookup(kTable, nibbles);
  }
  CARAVAN_INLINE U Entry(int e) const { return Isa::template Load<U>(entries_[e]); }

 private:
  // The lookups run in separate loops, because a load that closely follows a wider store is slow, and so is code that
  // overflows the processor's micro-op cache.
  CARAVAN_INLINE void LookUpEntries() {
    Repeat<Format::Grid::kEntries>([&](int e)
                                       CARAVAN_INLINE_LAMBDA { Isa::Store(Format::Index(*this, e), entries_[e]); });
#pragma GCC unroll 2
    for (int e = 0; e < Format::Grid::kEntries; ++e)
      Isa::Store(Isa::Gather(Format::Grid::Table(), entries_[e]), entries_[e]);
  }

  // The word that holds a byte, and the byte's place in it.
  CARAVAN_INLINE U Around(int offset) const {
    return offset < kLead || offset >= kBytes - kTail ? edge_ : Word(offset);
  }
  CARAVAN_INLINE static int ByteIn(int offset) {
    return offset < kLead ? offset : offset >= kBytes - kTail ? offset - (kBytes - 4) : (offset - kLead) % 4;
  }

  U words_[kWords];
  U edge_{};  // the bytes before or after the whole words
  U scale_entry_{};
  uint32_t (*entries_)[Isa::kLanes];
};

}  // namespace caravan::kernels::cpu
