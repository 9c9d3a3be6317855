#pragma once

#include <cstdint>

namespace caravan {

// A worker's device counters, since its stage began to load.
struct DeviceUse {
  int64_t peak_gpu_bytes = 0;  // the most GPU memory allocated at once, not counting the driver's own
  int64_t syncs = 0;           // how often the host has waited for the GPU to finish all its work
  int64_t loops = 0;           // the number of decode loops; see Segment::loop
  int64_t loop_tokens = 0;     // the tokens that decode loops have sampled
  int64_t loop_syncs = 0;      // those of `syncs` that fell between a loop's first token and its last

  bool operator==(const DeviceUse&) const = default;
};

}  // namespace caravan
