#pragma once

#include <cstdint>

namespace caravan {

// What a worker's device has done since its stage began to load.
struct DeviceUse {
  int64_t peak_gpu_bytes = 0;  // the most that it has held at once, without the driver's own
  int64_t syncs = 0;           // the times that the host has waited for a GPU to run out of work
  int64_t loops = 0;           // decoding loops; see Segment::loop
  int64_t loop_tokens = 0;     // that they have drawn
  int64_t loop_syncs = 0;      // of `syncs`, those between a loop's first token and its last

  bool operator==(const DeviceUse&) const = default;
};

}  // namespace caravan
