// Sends a mask in full only when the last stage does not hold it already. Most repeat, such as the one for the inside
// of a string, and each has a bit for every token of the vocabulary.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/status.h"
#include "proto/step.h"

namespace caravan {

// StepMasks, as it travels.
struct PackedMasks {
  struct Entry {
    uint32_t place = 0;                     // in the table
    std::shared_ptr<const TokenMask> mask;  // to be kept there; null for the one that is
  };

  Epoch epoch = 0;
  uint64_t id = 0;
  std::vector<Entry> entries;
};

// Both ends start an epoch with an empty table, and keep theirs alike by handling the same messages in the same order.
class MaskTable {
 public:
  static constexpr uint32_t kPlaces = 128;

  PackedMasks Pack(const StepMasks& masks);
  StatusOr<StepMasks> Unpack(const PackedMasks& packed);

 private:
  std::array<std::shared_ptr<const TokenMask>, kPlaces> held_;
};

}  // namespace caravan
