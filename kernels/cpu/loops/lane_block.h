// Reads weights with one row in each lane. A block is transposed as it is loaded, while it is still packed; after that
// nothing crosses lanes, scales included, and a row's sum is built in the same order for one token or many.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/lanes.h"
#include "kernels/formats/scalar.h"

namespace caravan::cpu {

// As many consecutive rows as there are lanes. Past the matrix's end they repeat its last row.
template <class Isa>
struct LaneRows {
  LaneRows() = default;
  CARAVAN_INLINE LaneRows(const Matrix& weights, int first_row) : matrix(&weights), first(first_row) {
    const int64_t row_bytes = weights.RowBytes();
    for (int lane = 0; lane < Isa::kLanes; ++lane) starts[lane] = weights.values + Row(lane) * row_bytes;
  }

  CARAVAN_INLINE int Row(int lane) const { return first + lane < matrix->rows ? first + lane : matrix->rows - 1; }

  const Matrix* matrix;
  int first;
  const std::byte* starts[Isa::kLanes];
};

template <class Isa>
struct TileRows {
  static constexpr int kVectors = kTileRows / Isa::kLanes;

  CARAVAN_INLINE TileRows(const Matrix& weights, int first_row) {
    for (int v = 0; v < kVectors; ++v) vectors[v] = {weights, first_row + v * Isa::kLanes};
  }

  LaneRows<Isa> vectors[kVectors];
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
  CARAVAN_INLINE LaneBlock(const LaneRows<Isa>& rows, int step) {
    const int64_t start = int64_t{step} * kBytes;
    Repeat<(kWords + 3) / 4>([&](int i) CARAVAN_INLINE_LAMBDA {
      const int word = 4 * i + 4 <= kWords ? 4 * i : kWords - 4;
      Isa::LoadAcross(rows.starts, start + (kLead + 4 * word), words_ + word);
    });
    if constexpr (kLead + kTail > 0) {
      U edge[4];
      Isa::LoadAcross(rows.starts, start + (kLead > 0 ? 0 : kBytes - 16), edge);
      edge_ = edge[kLead > 0 ? 0 : 3];
    }
    if constexpr (Format::kLayout.apart_bytes > 0) {
      Repeat<Isa::kLanes>([&](int lane) CARAVAN_INLINE_LAMBDA {
        apart_[lane] = formats::LoadApart<Format>(*rows.matrix, rows.Row(lane), step);
      });
    }
  }

  CARAVAN_INLINE U Word(int offset) const { return words_[(offset - kLead) / 4]; }
  CARAVAN_INLINE U Short(int offset) const { return Around(offset) >> (8 * ByteIn(offset)) & 0xffff; }
  CARAVAN_INLINE U Byte(int offset) const { return Around(offset) >> (8 * ByteIn(offset)) & 0xff; }
  CARAVAN_INLINE F Half(int offset) const { return Isa::HalfIn(Around(offset), ByteIn(offset) / 2); }
  CARAVAN_INLINE U Apart() const { return apart_; }

  CARAVAN_INLINE static F Float(U bits) { return F(bits); }
  CARAVAN_INLINE static F HalfIn(U word, int which) { return Isa::HalfIn(word, which); }
  template <formats::NibbleTable kTable>
  CARAVAN_INLINE static U Lookup(U nibbles) {
    return Isa::Lookup(kTable, nibbles);
  }
  template <const auto& kTable>
  CARAVAN_INLINE static U Gather(U index) {
    return Isa::Gather(&kTable[0], index);
  }

 private:
  // The word that holds a byte, and the byte's place in it.
  CARAVAN_INLINE U Around(int offset) const {
    return offset < kLead || offset >= kBytes - kTail ? edge_ : Word(offset);
  }
  CARAVAN_INLINE static int ByteIn(int offset) {
    return offset < kLead ? offset : offset >= kBytes - kTail ? offset - (kBytes - 4) : (offset - kLead) % 4;
  }

  U words_[kWords];
  U edge_{};  // the bytes before or after the whole words
  U apart_{};
};

// Rows are read side by side, which the hardware's prefetcher follows badly. This fetches the next rows instead, in
// address order, at the pace at which the current ones are used.
template <class Format, class Isa>
class ReadAhead {
  static constexpr int kStepBytes = formats::kStepBytes<Format> * Isa::kLanes;

 public:
  CARAVAN_INLINE ReadAhead(const Matrix& matrix, int first_row)
      : next_(matrix.values + first_row * matrix.RowBytes()) {}

  // Call once for each part of a LaneBlock's work, in order.
  template <int kParts>
  CARAVAN_INLINE void Advance(int part) {
    constexpr int kLines = (kStepBytes + 63) / 64;
    Repeat<(kLines + kParts - 1) / kParts>([&](int i) CARAVAN_INLINE_LAMBDA {
      const int line = (part * kLines + kParts - 1) / kParts + i;
      if (line * kParts < (part + 1) * kLines) __builtin_prefetch(next_ + 64 * int64_t{line}, 0, 2);
    });
    if (part == kParts - 1) next_ += kStepBytes;
  }

 private:
  const std::byte* next_;
};

}  // namespace caravan::cpu
