// Keeps the ncclUniqueId from the previous stage until this stage is ready to use it.
#pragma once

#include <optional>
#include <string>

#include "base/mutex.h"
#include "proto/messages.h"

namespace caravan::worker::nccl {

// Thread-safe. An id may arrive before its epoch has begun on this worker, or after it has ended.
class UniqueIds {
 public:
  void Post(proto::NcclUniqueId unique_id);

  // Returns the id for `epoch`, if it has arrived and no later one has.
  std::optional<std::string> For(proto::Epoch epoch) const;

 private:
  mutable Mutex mutex_;
  std::optional<proto::NcclUniqueId> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace caravan::worker::nccl
