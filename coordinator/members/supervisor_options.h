#pragma once

#include "coordinator/members/launcher.h"
#include "coordinator/members/timeouts.h"

namespace caravan::coordinator {

// CoordinatorOptions explains these.
struct SupervisorOptions {
  bool CanRescale() const { return launcher != nullptr && recovers; }

  Timeouts timeouts;
  Launcher* launcher = nullptr;
  bool recovers = true;
  bool measure_links = false;
};

}  // namespace caravan::coordinator
