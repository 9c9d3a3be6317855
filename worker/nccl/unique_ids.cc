#include "worker/nccl/unique_ids.h"

#include <utility>

namespace caravan::worker::nccl {

void UniqueIds::Post(proto::NcclUniqueId unique_id) {
  const MutexLock lock(mutex_);
  if (!latest_ || unique_id.epoch >= latest_->epoch) latest_ = std::move(unique_id);
}

std::optional<std::string> UniqueIds::For(proto::Epoch epoch) const {
  const MutexLock lock(mutex_);
  if (!latest_ || latest_->epoch != epoch) return std::nullopt;
  return latest_->id;
}

}  // namespace caravan::worker::nccl
