// Keeps what the stage before has offered until this one is ready for it.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "proto/messages.h"

namespace caravan::nccl {

// Thread-safe. An offer may come before its epoch has begun here, or after it has ended.
class Offers {
 public:
  void Post(NcclOffer offer);

  // The id offered for this epoch, if it has come and no later one has.
  std::optional<std::string> For(Epoch epoch) const;

 private:
  mutable std::mutex mutex_;
  std::optional<NcclOffer> latest_;
};

}  // namespace caravan::nccl
