#include "worker/nccl/offers.h"

#include <utility>

namespace caravan::nccl {

void Offers::Post(NcclOffer offer) {
  const std::lock_guard lock(mutex_);
  if (!latest_ || offer.epoch >= latest_->epoch) latest_ = std::move(offer);
}

std::optional<std::string> Offers::For(Epoch epoch) const {
  const std::lock_guard lock(mutex_);
  if (!latest_ || latest_->epoch != epoch) return std::nullopt;
  return latest_->id;
}

}  // namespace caravan::nccl
