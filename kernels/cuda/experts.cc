#include "kernels/cuda/experts.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/cpu/device.h"
#include "kernels/cuda/gpu/routing.h"
#include "kernels/cuda/moves.h"

namespace caravan::kernels::cuda {

struct ExpertRunner::Layer : Experts {
  explicit Layer(Gpu& gpu) : memory(gpu) {}

  // Reserves `room` for this many experts, and returns their matrices in it.
  StatusOr<Matrices> In(Memory& room, int experts) const {
    Matrices placed = matrices;
    RETURN_IF_ERROR(room.Reserve(experts * (placed[0].matrix_bytes + placed[1].matrix_bytes + placed[2].matrix_bytes)));
    for (std::byte* next = room.data(); GpuMatrices & one : placed)
      one.data = std::exchange(next, next + experts * one.matrix_bytes);
    return placed;
  }

  ExpertPlacement placement;
  int local_count = 0;
  Matrices matrices;
  Memory memory;

  // These are set only if the experts stay in RAM.
  std::unique_ptr<Experts> on_cpu;
  ExpertSource* source = nullptr;  // owned by `on_cpu`
};

struct ExpertRunner::Call {
  Rows in, out;
  ExpertChoices choices;
  Layer& layer;
  Activation activation;

  int PairCount() const { return in.count * choices.top_k(); }
  LocalChoices Local() const { return {choices.experts.data, layer.placement.first, layer.local_count}; }

  Call Slice(int first, int count) const {
    return {in.Slice(first, count), out.Slice(first, count), choices.Slice(first, count), layer, activation};
  }
};

// The scratch of one call.
struct ExpertRunner::Pairs {
  int* sorted;
  ExpertTask* tasks;
  Region lists;  // covers `sorted` and `tasks`
  Rows inner, outputs;
};

StatusOr<std::unique_ptr<Experts>> ExpertRunner::Place(std::unique_ptr<ExpertSource> source,
                                                       const ExpertPlacement& placement) {
  const Precision precision = placement.precision;
  auto layer = std::make_unique<Layer>(gpu_);
  layer->placement = placement;
  layer->local_count = source->count();
  std::vector<int> all(layer->local_count);
  std::iota(all.begin(), all.end(), 0);
  RETURN_IF_ERROR(source->Visit(std::span(all).first(1), [&](std::span<const Expert> experts) {
    const Expert& expert = experts.front();
    layer->matrices = {GpuMatrices::Like(expert.gate, precision), GpuMatrices::Like(expert.up, precision),
                       GpuMatrices::Like(expert.down, precision)};
  }));
  if (!placement.in_ram) {
    ASSIGN_OR_RETURN(layer->matrices, layer->In(layer->memory, source->count()));
    RETURN_IF_ERROR(Send(*source, all, layer->matrices));
    RETURN_IF_ERROR(gpu_.queue.Finish());
    layer->copied = true;
    return layer;
  }
  RETURN_IF_ERROR(layer->In(streamed_weights_, std::min(kStreamedExperts, source->count())).status());
  if (!cpu_) {
    ASSIGN_OR_RETURN(cpu_, MakeCpuDevice(threads_));
  }
  layer->source = source.get();
  ASSIGN_OR_RETURN(layer->on_cpu, cpu_->PlaceExperts(std::move(source), placement));
  return layer;
}

// Uploads the experts `wanted`, which are in ascending order, as matrices 0, 1 and so on of `placed`.
Status ExpertRunner::Send(ExpertSource& source, std::span<const int> wanted, const Matrices& placed) {
  Status status;
  status.Update(source.Visit(wanted, [&](std::span<const Expert> experts) {
    for (const Expert& expert : experts) {
      if (!placed[0].Fits(expert.gate) || !placed[1].Fits(expert.up) || !placed[2].Fits(expert.down)) {
        status.Update(Invalid("expert {} differs in format from its layer's first; use `device: cpu`", expert.index));
        break;
      }
      const auto index = static_cast<int>(std::ranges::lower_bound(wanted, expert.index) - wanted.begin());
      uploader_.Add(expert.gate, placed[0], index);
      uploader_.Add(expert.up, placed[1], index);
      uploader_.Add(expert.down, placed[2], index);
    }
    uploader_.Send();
  }));
  return status;
}

void ExpertRunner::Route(Rows logits, const float* bias, const Routing& routing, ExpertChoices out) {
  gpu_.queue.Launch(
      kRouteKernel, {logits.count, 1, 1, kRouteThreads, 4 * (2 * routing.experts + routing.groups)},
      {ViewOf(logits), bias, out.experts.data, out.weights.data, routing.experts, routing.top_k, routing.groups,
       routing.kept_groups, routing.score, routing.normalize ? 1 : 0, routing.scale},
      {{logits, Region(bias, bias == nullptr ? 0 : 4 * int64_t{routing.experts})}, {out.experts, out.weights}});
}

void ExpertRunner::Add(Rows in, ExpertChoices choices, Experts& experts, Activation activation, Rows out) {
  const Call call{in, out, choices, static_cast<Layer&>(experts), activation};
  if (in.decode_count > 0) {
    const Call decode = call.Slice(0, in.decode_count);
    call.layer.on_cpu ? gpu_.queue.Fail(RunOnCpu(decode)) : RunResident(decode, Phase::kDecode);
  }
  if (in.count > in.decode_count) {
    const Call prefill = call.Slice(in.decode_count, in.count - in.decode_count);
    call.layer.on_cpu ? gpu_.queue.Fail(RunStreamed(prefill)) : RunResident(prefill, Phase::kPrefill);
  }
}

ExpertRunner::Pairs ExpertRunner::AllocatePairs(const Call& call, int task_count) {
  const int count = call.PairCount();
  const int inner = call.layer.matrices[0].rows;
  const int stride = RoundUp(call.out.width, 4);
  Packing packing;
  const auto sorted = packing.Add<int>(count);
  const auto tasks = packing.Add<ExpertTask>(task_count);
  const int64_t list_bytes = packing.bytes();
  const auto inners = packing.Add<float>(int64_t{count} * inner);
  const auto outputs = packing.Add<float>(int64_t{count} * stride);
  std::byte* const base = scratch_.ReserveScratch(packing.bytes());
  return {sorted.In(base),
          tasks.In(base),
          Region(base, list_bytes),
          {inners.In(base), count, inner, inner},
          {outputs.In(base), count, call.out.width, stride}};
}

// Orders the pairs by expert. Also cuts them into `task_count` tasks, if that is not 0, and counts each expert's pairs
// into `counts`, if that is not null.
void ExpertRunner::Sort(const Call& call, const Pairs& pairs, int task_width, int task_count, int* counts) {
  gpu_.queue.Launch(kSortKernel, {1, 1, 1, kSortThreads, 4 * call.layer.local_count},
                    {call.Local(), pairs.sorted, counts, task_count > 0 ? pairs.tasks : nullptr, call.PairCount(),
                     task_width, task_count},
                    {{call.choices.experts}, {pairs.lists}});
}

int ExpertRunner::TaskWidth(const Call& call, Phase phase) const {
  // Room for 1.5 times the average number of pairs lets most experts fit in one task.
  const int typical = CeilDiv(3 * call.PairCount(), 2 * call.layer.placement.layer_total);
  int width = INT_MAX;
  for (const GpuMatrices& placed : call.layer.matrices)
    width = std::min(width, multiplier_.TaskWidth(placed, typical, phase));
  return width;
}

void ExpertRunner::Multiply(const Call& call, const Pairs& pairs, const Matrices& matrices, Dispatch dispatch) {
  const Factor gate{&matrices[0], OneHead(pairs.inner)};
  dispatch.pairs_per_input = call.choices.top_k();
  multiplier_.Run({OneHead(call.in), {&gate, 1}, Epilogue::kGated, &matrices[1], call.activation, &dispatch});
  const Factor down{&matrices[2], OneHead(pairs.outputs)};
  dispatch.pairs_per_input = 1;
  multiplier_.Run({.in = OneHead(pairs.inner), .factors = {&down, 1}, .dispatch = &dispatch});
}

void ExpertRunner::Gather(const Call& call, const Pairs& pairs) {
  gpu_.queue.Launch(kGatherExpertsKernel, {call.out.count, CeilDiv(call.out.width, kRowChunk), 1, kRowThreads},
                    {call.Local(), pairs.outputs.data, call.choices.weights.data, ViewOf(call.out),
                     call.choices.top_k(), call.out.width},
                    {{pairs.outputs, call.choices.experts, call.choices.weights}, {call.out}});
}

void ExpertRunner::RunResident(const Call& call, Phase phase) {
  const int count = call.PairCount();
  const int experts = call.layer.local_count;
  const Matrices& matrices = call.layer.matrices;
  const bool single =
      phase == Phase::kDecode && call.in.count == 1 && experts == call.layer.placement.layer_total &&
      IsAligned(OneHead(call.in)) &&
      std::ranges::all_of(matrices, [&](const GpuMatrices& placed) { return multiplier_.TakesChoices(placed); });
  const int width = TaskWidth(call, phase);
  const int task_count = single ? 0 : std::min(count, experts + count / width);
  const Pairs pairs = AllocatePairs(call, task_count);
  if (!single) Sort(call, pairs, width, task_count, nullptr);
  Multiply(call, pairs, matrices,
           {phase, 1, single ? call.choices.experts.data : nullptr, count, pairs.sorted, pairs.tasks, task_count, width,
            single ? Region(call.choices.experts) : pairs.lists});
  Gather(call, pairs);
}

Status ExpertRunner::RunStreamed(const Call& call) {
  Queue& queue = gpu_.queue;
  const int experts = call.layer.local_count;
  const int width = TaskWidth(call, Phase::kPrefill);
  const Pairs pairs = AllocatePairs(call, 0);
  auto* const pinned_counts = reinterpret_cast<int*>(queue.PinnedScratch(4 * int64_t{experts}));
  Sort(call, pairs, width, 0, pinned_counts);
  RETURN_IF_ERROR(queue.Finish());

  std::vector<int> wanted;
  std::vector<ExpertTask> tasks;
  std::vector<int> first_tasks;  // of each group of streamed experts, and the end of the last
  for (int expert = 0, pair = 0; expert < experts; pair += pinned_counts[expert++]) {
    const int count = pinned_counts[expert];
    if (count == 0) continue;
    const int matrix = static_cast<int>(wanted.size()) % kStreamedExperts;
    if (matrix == 0) first_tasks.push_back(static_cast<int>(tasks.size()));
    wanted.push_back(expert);
    for (int done = 0; done < count; done += width)
      tasks.push_back({matrix, pair + done, std::min(width, count - done)});
  }
  first_tasks.push_back(static_cast<int>(tasks.size()));
  const size_t task_bytes = std::span(tasks).size_bytes();
  const auto* uploaded =
      reinterpret_cast<const ExpertTask*>(Upload(queue, streamed_tasks_, static_cast<int64_t>(task_bytes),
                                                 [&](std::byte* out) { std::memcpy(out, tasks.data(), task_bytes); }));

  ASSIGN_OR_RETURN(const Matrices matrices, call.layer.In(streamed_weights_, std::min(kStreamedExperts, experts)));
  for (size_t group = 0; group + 1 < first_tasks.size(); ++group) {
    const std::span<const int> rest = std::span(wanted).subspan(group * kStreamedExperts);
    RETURN_IF_ERROR(Send(*call.layer.source, rest.first(std::min<size_t>(kStreamedExperts, rest.size())), matrices));
    Multiply(call, pairs, matrices,
             {Phase::kPrefill, 1, nullptr, call.PairCount(), pairs.sorted, uploaded + first_tasks[group],
              first_tasks[group + 1] - first_tasks[group], width, pairs.lists});
    queue.FlushWithoutGraph();
  }
  Gather(call, pairs);
  return OkStatus();
}

Status ExpertRunner::RunOnCpu(const Call& call) {
  Queue& queue = gpu_.queue;
  const int count = call.in.count;
  const int top_k = call.choices.top_k();
  auto* const pinned =
      reinterpret_cast<float*>(queue.PinnedScratch(int64_t{sizeof(float)} * count * (call.in.width + 2 * top_k)));
  const Rows in{pinned, count, call.in.width, call.in.width, count};
  const Rows experts{in[count], count, top_k, top_k, count};
  const Rows weights{experts[count], count, top_k, top_k, count};
  Map(queue, MapArgs::Kind::kCopy, call.in, in);
  Map(queue, MapArgs::Kind::kCopy, call.choices.experts, experts);
  Map(queue, MapArgs::Kind::kCopy, call.choices.weights, weights);
  cpu_out_.assign(static_cast<size_t>(count) * call.out.width, 0.0F);
  RETURN_IF_ERROR(queue.Finish());

  const Rows out{cpu_out_.data(), count, call.out.width, call.out.width, count};
  cpu_->AddExperts(in, {experts, weights}, *call.layer.on_cpu, call.activation, out);
  RETURN_IF_ERROR(cpu_->Synchronize());
  WriteRows(queue, cpu_out_, call.out, MapArgs::Kind::kAdd);
  return OkStatus();
}

}  // namespace caravan::kernels::cuda
