// The basic types that the coordinator and the workers share.
#pragma once

#include <cstdint>

namespace caravan {

using TokenId = int32_t;

// A page holds the KV cache of kPageTokens consecutive tokens. It has the same id on every stage.
using PageId = int32_t;
inline constexpr int kPageTokens = 64;

// Consecutive layers, counted from 0: `begin` up to but not including `end`.
struct LayerRange {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  bool operator==(const LayerRange&) const = default;
};

enum class Precision {
  kFast,   // 8- or 16-bit activations
  kFloat,  // float32 throughout
};

enum class KvType { kF32, kF16, kBf16, kFp8 };

enum class DeviceKind { kCpu, kCuda };

// Prefill and decode kernels may round differently. A prompt's tokens are always prefill and generated tokens are
// always decode, also when they are recomputed, so that output never depends on load or chunking.
enum class Phase { kDecode, kPrefill };

// How much of its GPU a stage on DeviceKind::kCuda may use.
struct GpuShare {
  int index = 0;
  int64_t bytes = INT64_MAX;      // the most that the stage may allocate
  int expert_layers = INT32_MAX;  // this many of its MoE layers have their experts on the GPU; the rest stay in RAM
};

// The counters of a stage's expert cache. An expert counts once in a step, however many tokens use it.
struct ExpertCacheUse {
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t read_bytes = 0;
};

}  // namespace caravan
