#include "model/layers/routed_mlp.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "kernels/cuda/footprint.h"
#include "model/layers/partitioner.h"
#include "model/memory/dense_type.h"

namespace caravan::model {

namespace {

// Narrower pieces of a shared expert would even the work out little better, and be slower to multiply by.
constexpr int kMaxPieces = 8;

// Leaves out scales that are stored in tensors of their own. `dense_type` may be null.
double BytesOf(const Mlp& mlp, const kernels::Format* dense_type) {
  int64_t bytes = 0;
  for (const Weight* weight : mlp.Matrices()) {
    const kernels::Format* format =
        dense_type != nullptr && Shrinks(*weight, *dense_type) ? dense_type : weight->format;
    bytes += weight->rows * format->RowBytes(weight->cols);
  }
  return static_cast<double>(bytes);
}

// Returns nullopt unless the shared expert is small compared with the routed experts that a token reads. A large one
// would take much memory on every member, to balance a small part of the work.
std::optional<SharedPieces> CutIntoPieces(const Mlp& shared, const RoutedMlp& whole, const Partitioner& split) {
  const double cost = BytesOf(shared, split.dense_type()) / BytesOf(whole.experts.front(), nullptr);
  int count = kMaxPieces;
  while (count > 0 && shared.down.cols % (count * split.Unit(shared.down, 1)) != 0) --count;
  if (count < std::max(split.share().size(), 2) || 2 * cost > whole.routing.top_k) return std::nullopt;
  SharedPieces cut{.cost = cost / count};
  for (int piece = 0; piece < count; ++piece) {
    cut.pieces.push_back(shared.InnerSlice(Slice{piece, 1}.Times(shared.down.cols / count)));
  }
  return cut;
}

// On a CPU, each of a token's chosen experts has its own input, output and inner values. Those last are held twice: as
// computed, and quantized.
int64_t CpuFloatsToRun(const std::vector<Mlp>& experts, int64_t top_k) {
  return experts.empty() ? 0 : 2 * top_k * (experts.front().gate.cols + experts.front().gate.rows);
}

}  // namespace

Slice SharedPieces::AssignedTo(const GroupShare& share, std::span<const int> loads) const {
  // The costs are integers, so that all members agree whatever their processors.
  constexpr int64_t kExpertCost = 1 << 12;
  const auto piece_cost = static_cast<int64_t>(cost * kExpertCost);
  std::array<int, kMaxGroupSize> counts{};
  const auto work = [&](int member) { return loads[member] * kExpertCost + (counts.at(member) + 1) * piece_cost; };
  const auto ends_sooner = [&](int a, int b) { return work(a) * share.parts[b] < work(b) * share.parts[a]; };
  for (size_t piece = 0; piece < pieces.size(); ++piece) {
    int best = 0;
    for (int member = 1; member < share.size(); ++member) best = ends_sooner(member, best) ? member : best;
    ++counts.at(best);
  }
  return {std::reduce(counts.begin(), counts.begin() + share.member), counts.at(share.member)};
}

Slice ExpertsOf(const kernels::Routing& routing, const GroupShare& share) {
  return PartOf(routing.experts, 1, share.parts, share.member);
}

void RoutedMlp::ForEachWeight(const WeightVisitor& visit) const {
  visit(router, {.role = WeightRole::kRouter});
  if (selection_bias) visit(*selection_bias, kVectorUse);
  if (shared) shared->ForEachWeight(visit);
  if (shared_pieces) {
    for (const auto matrix : {&Mlp::gate, &Mlp::up, &Mlp::down}) {  // the order in which they are stored
      for (const Mlp& piece : shared_pieces->pieces) visit(piece.*matrix, {.is_piece = true});
    }
  }
  if (latent) {
    visit(latent->norm.gain, kVectorUse);
    visit(latent->down, {.sensitivity = 2});  // it feeds both the gate and the up projections
    visit(latent->up, kOutputUse);
  }
  for (const Mlp& expert : experts) {
    for (const Weight* matrix : expert.Matrices()) visit(*matrix, {.role = WeightRole::kExpert});
  }
}

RoutedMlp RoutedMlp::Split(const Partitioner& split) const {
  const GroupShare& share = split.share();
  const Slice own_experts = ExpertsOf(routing, share);
  RoutedMlp own = *this;
  own.router = split.AllGatherRows(router);
  own.first_expert = own_experts.first;
  own.experts = ItemsOf(experts, own_experts);
  if (shared) {
    if (share.shard_all && share.balance_shared_expert) own.shared_pieces = CutIntoPieces(*shared, *this, split);
    own.shared = own.shared_pieces ? std::nullopt : std::optional(shared->Split(split));
  }
  if (latent) {
    own.latent = {split.AllGatherRows(latent->down), latent->norm, ColumnsOf(latent->up, split.OwnColumns(latent->up))};
  }
  return own;
}

std::vector<int> RoutedMlp::InnerExchanges(const GroupShare& share) const {
  std::vector<int> widths;
  if (share.shard_all) widths.push_back(routing.experts + (latent ? latent->Width() : 0));
  if (latent) widths.push_back(latent->Width());
  return widths;
}

Scratch RoutedMlp::ScratchNeeded() const {
  const int64_t top_k = routing.top_k;
  const int64_t pieces = shared_pieces ? std::ssize(shared_pieces->pieces) : 0;
  const int64_t shared_width = shared ? shared->gate.rows : 0;
  Scratch scratch{
      .activations = routing.experts + 2 * (top_k + pieces) + shared_width + (latent ? 2 * latent->Width() : 0),
      .cpu_kernel = shared_width + std::max(CpuFloatsToRun(experts, top_k),
                                            shared_pieces ? CpuFloatsToRun(shared_pieces->pieces, pieces) : 0),
      .gpu_kernel = 0,
      .gpu_batched_input = 0,
      .copied_floats = 0,
      .gpu_extra_bytes = 0};
  if (!experts.empty()) {
    constexpr int kListWords = 4;  // a choice's place in the sorted list, and at most one task
    const Weight& gate = experts.front().gate;
    scratch.gpu_kernel = top_k * (gate.rows + gate.cols + kListWords);
    scratch.gpu_batched_input = top_k * kernels::cuda::PaddedWidth(gate.rows);
  }
  return scratch;
}

std::string RoutedMlp::Describe() const {
  return fmt::format("{} {}experts of width {}: {} used per token{}", routing.experts, latent ? "latent " : "",
                     experts.front().gate.rows, routing.top_k,
                     shared ? fmt::format(", and a shared one of width {}", shared->gate.rows) : "");
}

}  // namespace caravan::model
