#include "worker/nccl/unique_ids.h"

#include <utility>

namespace caravan::nccl {

void UniqueIds::Post(NcclUniqueId unique_id) {
  const MutexLock lock(mutex_);
  if (!latest_ || unique_id.epoch >= latest_->epoch) latest_ = std::move(unique_id);
}

std::optional<std::string> UniqueIds::For(Epoch epoch) const {
  const MutexLock lock(mutex_);
  if (!latest_ || latest_->epoch != epoch) return std::nullopt;
  return latest_->id;
}

}  // namespace caravan::nccl
