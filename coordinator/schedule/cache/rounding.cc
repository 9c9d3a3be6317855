#include "coordinator/schedule/cache/rounding.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <map>

#include "base/sha256.h"
#include "base/status.h"

namespace caravan::schedule {

uint64_t RoundingOf(std::span<const WorkerArithmetic> workers, const std::set<int>& routed_layers) {
  std::map<int, std::string> layers;
  for (const auto& [spec, processor] : workers) {
    const GroupShare& share = spec.share;
    const std::string worker =
        fmt::format("{} {} {} {} {} {} {} {};", processor, fmt::join(share.parts, ":"), share.shard_all,
                    share.balance_shared_expert, static_cast<int>(spec.kv_type), static_cast<int>(spec.precision),
                    spec.dense_type, static_cast<int>(spec.device));
    for (int layer = spec.layers.begin, routed = 0; layer < spec.layers.end; ++layer) {
      layers[layer] += worker;
      if (spec.device == DeviceKind::kCuda && routed_layers.contains(layer) && ++routed > spec.gpu.expert_layers)
        layers[layer] += "experts in RAM;";
    }
  }
  std::string text;
  for (const auto& [layer, members] : layers) text += members + '\n';
  return std::bit_cast<std::array<uint64_t, 4>>(Sha256(std::as_bytes(std::span(text)))).front();
}

}  // namespace caravan::schedule
