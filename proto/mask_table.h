// Deduplicates the token masks of constrained decoding, so that a mask is sent only if the last stage does not have it
// yet. A mask has a bit for every token of the vocabulary, and most masks repeat, such as the one for the inside of a
// JSON string.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/status.h"
#include "proto/step.h"

namespace caravan::proto {

// StepMasks with repeated masks replaced by their index in the table.
struct PackedMasks {
  struct Entry {
    uint32_t index = 0;                     // into the table
    std::shared_ptr<const TokenMask> mask;  // the mask to store at `index`; null to reuse the stored one
  };

  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<Entry> entries;
};

// The sender and the receiver each start an epoch with an empty table. The two stay identical because they handle the
// same messages in the same order.
class MaskTable {
 public:
  static constexpr uint32_t kCapacity = 128;

  PackedMasks Pack(const StepMasks& masks);
  StatusOr<StepMasks> Unpack(const PackedMasks& packed);

 private:
  std::array<std::shared_ptr<const TokenMask>, kCapacity> masks_;
};

}  // namespace caravan::proto
