// A block of an integer format as the product loops see it: unpacked as it is used, or beforehand into a panel.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/loops/lane_block.h"

namespace caravan::kernels::cpu {

// The constants that follow from a coding and an instruction set.
template <formats::Coding kCoding, class Isa>
struct Int8Plan {
  using Dot = typename Isa::template Dot<kCoding>;

  static constexpr int kGroupValues = kCoding.group > 0 ? kCoding.group : 32;
  static constexpr int kGroups = kCoding.values / kGroupValues;
  static constexpr int kGroupWords = kGroupValues / 4;
  static constexpr int kPairs = kCoding.values / 32;  // of the inputs' sums
  static constexpr int kChunkBlocks = Int8Chunk::kValues / kCoding.values;

  // A block's sum starts at -zero * (the sum of the inputs). For blocks of 32 values, the encoder precomputes that.
  static constexpr bool kZeroFromInput = kCoding.values == 32 && Dot::kZero != 0;
  static constexpr bool kZeroFromSums = kCoding.values > 32 && Dot::kZero != 0 && !kCoding.float_groups;
  static constexpr bool kUsesSums = kCoding.minimums || kZeroFromSums;

  static constexpr Encoding kEncoding{Encoding::Kind::kInt8, kCoding.values, kZeroFromInput ? Dot::kZero : 0,
                                      kCoding.interleaved};
};

// A block that is unpacked as it is used.
template <class Format, class Isa, class Ahead>
class PackedBlock {
  static constexpr formats::Coding kCoding = Format::kCoding;
  using Plan = Int8Plan<kCoding, Isa>;
  using U = typename Isa::U;

 public:
  static constexpr bool kScaled = kCoding.group > 0;
  static constexpr bool kUnrolled = true;

  CARAVAN_INLINE PackedBlock(LaneRows<Format, Isa>& rows, unsigned step, Ahead& ahead)
      : block_(rows, step, ahead), ahead_(ahead) {}

  CARAVAN_INLINE const LaneBlock<Format, Isa>& reader() const { return block_; }
  CARAVAN_INLINE void BeginGroup(int g) const { ahead_.template WhileUnpacking<Plan::kGroups>(g); }
  CARAVAN_INLINE U Codes(int q) const { return Plan::Dot::PrepareCodes(Format::Codes(block_, q)); }
  CARAVAN_INLINE U FoldedCodes(int q) const {
    const int g = q / Plan::kGroupWords;
    return Plan::Dot::Fold(Codes(q), Format::GroupScales(block_, g / 4), g % 4);
  }
  CARAVAN_INLINE U GroupScale(int g) const {
    if constexpr (kCoding.float_groups) {
      return U(Format::GroupScale(block_, g));
    } else if constexpr (kScaled) {
      return Plan::Dot::PrepareScale(Format::GroupScales(block_, g / 4), g % 4);
    } else {
      return U{};
    }
  }

  // Returns the factors for the inputs' sums 2p and 2p + 1.
  CARAVAN_INLINE U SumFactors(int p) const {
    const int low = 32 * p / Plan::kGroupValues;
    const int high = (32 * p + 16) / Plan::kGroupValues;
    if constexpr (!kScaled) {
      return U{} + 0x00010001;
    } else if constexpr (kCoding.minimums) {
      return Isa::template Widen<false>(Format::GroupMins(block_, low / 4), low % 4, high % 4);
    } else {
      return Isa::template Widen<(kCoding.scale_max < 0)>(Format::GroupScales(block_, low / 4), low % 4, high % 4);
    }
  }

  CARAVAN_INLINE auto Scale() const { return Format::Scale(block_); }
  CARAVAN_INLINE auto MinScale() const { return Format::MinScale(block_); }

 private:
  LaneBlock<Format, Isa> block_;
  Ahead& ahead_;
};

// The scales of a block that was unpacked into a panel.
template <formats::Coding kCoding, class Isa>
class PanelScales {
  using Plan = Int8Plan<kCoding, Isa>;

 public:
  static constexpr bool kUnrolled = false;

  CARAVAN_INLINE auto SumFactors(int p) const { return sum_factors_[p]; }
  CARAVAN_INLINE auto Scale() const { return scale_; }
  CARAVAN_INLINE auto MinScale() const { return min_scale_; }

 protected:
  CARAVAN_INLINE void FillScales(const auto& packed) {
    scale_ = packed.Scale();
    if constexpr (kCoding.minimums) min_scale_ = packed.MinScale();
    if constexpr (Plan::kUsesSums) {
      Repeat<Plan::kPairs>([&](int p) CARAVAN_INLINE_LAMBDA { sum_factors_[p] = packed.SumFactors(p); });
    }
  }

 private:
  typename Isa::U sum_factors_[Plan::kPairs];
  typename Isa::F scale_, min_scale_;
};

// A block that was unpacked once, for many tokens.
template <formats::Coding kCoding, class Isa>
class PanelBlock : public PanelScales<kCoding, Isa> {
  using Plan = Int8Plan<kCoding, Isa>;
  using U = typename Isa::U;

 public:
  static constexpr bool kScaled = kCoding.group > 0 && !Plan::Dot::kFoldsScales;

  CARAVAN_INLINE void Fill(const auto& packed) {
    Repeat<Plan::kGroups>([&](int g) CARAVAN_INLINE_LAMBDA {
      packed.BeginGroup(g);
      Repeat<Plan::kGroupWords>([&](int w) CARAVAN_INLINE_LAMBDA {
        const int q = g * Plan::kGroupWords + w;
        if constexpr (Plan::Dot::kFoldsScales) {
          codes_[q] = packed.FoldedCodes(q);
        } else {
          codes_[q] = packed.Codes(q);
        }
      });
      if constexpr (kScaled) group_scales_[g] = packed.GroupScale(g);
    });
    this->FillScales(packed);
  }

  CARAVAN_INLINE void BeginGroup(int /*g*/) const {}
  CARAVAN_INLINE U Codes(int q) const { return codes_[q]; }
  CARAVAN_INLINE U GroupScale(int g) const { return kScaled ? group_scales_[g] : U{}; }

 private:
  U codes_[kCoding.values / 4];
  U group_scales_[Plan::kGroups];
};

}  // namespace caravan::kernels::cpu
