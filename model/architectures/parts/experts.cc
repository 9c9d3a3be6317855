#include "model/architectures/parts/experts.h"

#include <algorithm>
#include <utility>

namespace caravan::model {
namespace {

constexpr int kMaxExperts = 16384;
constexpr Name kGateStack{"ffn_gate_exps.weight", ""}, kUpStack{"ffn_up_exps.weight", ""};
constexpr std::string_view kGgufDownStack = "ffn_down_exps.weight";

std::vector<Mlp> ReadStacked(const Tensors& tensors, Name gate_up, Name down, int count, int outer, int inner) {
  std::vector<Weight> gates, ups;
  if (tensors.Find(gate_up) != nullptr) {
    for (const Weight& both : tensors.Stack(gate_up, count, int64_t{2} * inner, outer)) {
      gates.push_back(SliceRows(both, 0, inner));
      ups.push_back(SliceRows(both, inner, inner));
    }
  } else {
    gates = tensors.Stack(kGateStack, count, inner, outer);
    ups = tensors.Stack(kUpStack, count, inner, outer);
  }
  const std::vector<Weight> downs = tensors.Stack(down, count, outer, inner);
  std::vector<Mlp> experts(count);
  for (int i = 0; i < count; ++i) experts[i] = {gates[i], ups[i], downs[i]};
  return experts;
}

}  // namespace

kernels::Routing ReadTopK(const Config& config, Name count, Name used) {
  kernels::Routing routing;
  routing.experts = config.Count(count, {}, 1, kMaxExperts);
  routing.top_k = config.Count(used, {}, 1, routing.experts);
  return routing;
}

std::vector<Mlp> ReadExperts(const Tensors& tensors, const ExpertTensorNames& names, int count, int outer, int inner) {
  if (tensors.IsGguf()) {
    return ReadStacked(tensors, {"ffn_gate_up_exps.weight"}, {kGgufDownStack}, count, outer, inner);
  }

  const auto tensors_of = [&](int expert) { return tensors.Within({"", "experts."}, expert); };
  const MlpNames modules{{"", names.gate}, {"", names.up}, {"", names.down}};
  std::vector<Mlp> experts(count);
  if (const Name gate_up{"", names.stacked_gate_up}; tensors.Find(gate_up) != nullptr) {
    experts = ReadStacked(tensors, gate_up, {"", names.stacked_down}, count, outer, inner);
    // Quantized safetensors have scales for each matrix, so there each expert is written on its own.
    for (int i = 0; i < count; ++i) {
      const Tensors own = tensors_of(i);
      own.RecordMatrix(modules.gate, experts[i].gate);
      own.RecordMatrix(modules.up, experts[i].up);
      own.RecordMatrix(modules.down, experts[i].down);
    }
  } else {
    for (int i = 0; i < count && tensors.ok(); ++i) experts[i] = ReadMlp(tensors_of(i), modules, outer, inner);
  }

  for (const auto& [name, member] :
       {std::pair(kGateStack, &Mlp::gate), {kUpStack, &Mlp::up}, {Name{kGgufDownStack}, &Mlp::down}}) {
    std::vector<Weight> matrices(count);
    std::ranges::transform(experts, matrices.begin(), member);
    tensors.RecordStack(name, std::move(matrices));
  }
  return experts;
}

}  // namespace caravan::model
