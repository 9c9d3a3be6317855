#include "proto/mask_table.h"

#include <span>
#include <string_view>

namespace caravan {

PackedMasks MaskTable::Pack(const StepMasks& masks) {
  PackedMasks packed{masks.epoch, masks.id};
  for (const std::shared_ptr<const TokenMask>& mask : masks.masks) {
    const std::string_view bytes(reinterpret_cast<const char*>(mask->words.data()),
                                 std::span(mask->words).size_bytes());
    const auto place = static_cast<uint32_t>(std::hash<std::string_view>()(bytes) % kPlaces);
    const bool is_held = held_[place] != nullptr && *held_[place] == *mask;
    held_[place] = mask;
    packed.entries.push_back({place, is_held ? nullptr : mask});
  }
  return packed;
}

StatusOr<StepMasks> MaskTable::Unpack(const PackedMasks& packed) {
  StepMasks masks{packed.epoch, packed.id};
  for (const auto& [place, mask] : packed.entries) {
    if (place >= kPlaces || (mask == nullptr && held_[place] == nullptr)) return Invalid("mask {} is unknown", place);
    if (mask != nullptr) held_[place] = mask;
    masks.masks.push_back(held_[place]);
  }
  return masks;
}

}  // namespace caravan
