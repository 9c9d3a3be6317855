#include "proto/mask_table.h"

#include <span>
#include <string_view>

namespace caravan::proto {

PackedMasks MaskTable::Pack(const StepMasks& masks) {
  PackedMasks packed{masks.epoch, masks.id};
  for (const std::shared_ptr<const TokenMask>& mask : masks.masks) {
    const std::string_view bytes(reinterpret_cast<const char*>(mask->words.data()),
                                 std::span(mask->words).size_bytes());
    const auto index = static_cast<uint32_t>(std::hash<std::string_view>()(bytes) % kCapacity);
    const bool is_stored = masks_[index] != nullptr && *masks_[index] == *mask;
    masks_[index] = mask;
    packed.entries.push_back({index, is_stored ? nullptr : mask});
  }
  return packed;
}

StatusOr<StepMasks> MaskTable::Unpack(const PackedMasks& packed) {
  StepMasks masks{packed.epoch, packed.id};
  for (const auto& [index, mask] : packed.entries) {
    if (index >= kCapacity || (mask == nullptr && masks_[index] == nullptr))
      return Invalid("mask {} is unknown", index);
    if (mask != nullptr) masks_[index] = mask;
    masks.masks.push_back(masks_[index]);
  }
  return masks;
}

}  // namespace caravan::proto
