#include "kernels/cpu/isa.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "kernels/cpu/targets/targets.h"

namespace caravan::kernels::cpu {

std::span<const Isa> SupportedIsas() {
  static const std::vector<Isa> supported = [] {
    std::vector<Isa> isas{{"scalar", ScalarKernels()}};
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
    isas.push_back({"avx2", Avx2Kernels()});
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vnni")) return isas;
    isas.push_back({"avx512", Avx512Kernels()});
    if (!__builtin_cpu_supports("avx512bf16")) return isas;
    isas.push_back({"avx512-bf16", Avx512Bf16Kernels()});
    // Linux grants the tile registers on request, where the processor has them (arch/x86/xstate.rst).
    constexpr int kRequestPermission = 0x1023;
    constexpr int kTileData = 18;
    if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) isas.push_back({"amx", AmxKernels()});
#endif
    return isas;
  }();
  return supported;
}

StatusOr<Isa> ChooseIsa() {
  const std::span<const Isa> isas = SupportedIsas();
  const char* cap = std::getenv("CARAVAN_ISA");
  if (cap == nullptr || *cap == '\0') return isas.back();
  constexpr std::array<std::string_view, 4> kCaps{"scalar", "avx2", "avx512", "amx"};
  if (std::find(kCaps.begin(), kCaps.end(), cap) == kCaps.end()) {
    return Invalid("CARAVAN_ISA is \"{}\"; use scalar, avx2, avx512 or amx", cap);
  }
  const auto named =
      std::find_if(isas.rbegin(), isas.rend(), [&](const Isa& isa) { return isa.name.starts_with(cap); });
  return named == isas.rend() ? isas.back() : *named;
}

}  // namespace caravan::kernels::cpu
