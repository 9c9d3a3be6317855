#include "kernels/cuda/mixers.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "kernels/cuda/footprint.h"
#include "kernels/cuda/gpu/delta.h"
#include "kernels/cuda/moves.h"

namespace caravan::kernels::cuda {
namespace {

template <class Kind, class Shape>
struct OnGpu : Kind {
  OnGpu(Gpu& gpu, const Shape& sizes) : shape(sizes), memory(gpu) {}

  Shape shape;
  Memory memory;
};
using GpuCache = OnGpu<KvCache, CacheShape>;
using GpuDeltaState = OnGpu<DeltaState, DeltaShape>;

struct GpuRope : RopeTable {
  GpuRope(Gpu& gpu, Rope parameters) : rope(std::move(parameters)), turns(gpu) {}

  Rope rope;
  Memory turns;  // each pair's angle for one position, in whole turns
};

CacheView ViewOfCache(const GpuCache& cache) {
  const CacheShape& shape = cache.shape;
  return {cache.memory.data(), int64_t{kPageTokens} * shape.HeadBytes(), shape.type, shape.heads,
          shape.key_dim,       shape.latent ? 0 : shape.value_dim};
}

int CeilPowerOfTwo(size_t value) { return static_cast<int>(std::bit_ceil(value)); }

}  // namespace

StatusOr<std::unique_ptr<RopeTable>> Mixers::PlaceRope(const Rope& rope) {
  auto table = std::make_unique<GpuRope>(gpu_, rope);
  Upload(gpu_.queue, table->turns, 8 * std::ssize(rope.frequencies), [&](std::byte* out) {
    std::ranges::transform(rope.frequencies, reinterpret_cast<double*>(out),
                           [](double frequency) { return frequency / (2 * std::numbers::pi); });
  });
  RETURN_IF_ERROR(gpu_.queue.Finish());
  return table;
}

StatusOr<std::unique_ptr<KvCache>> Mixers::NewKvCache(const CacheShape& shape, int pages) {
  auto cache = std::make_unique<GpuCache>(gpu_, shape);
  RETURN_IF_ERROR(cache->memory.Reserve(pages * shape.PageBytes()));
  cache->SetStorage(cache->memory.data(), pages, shape.PageBytes());
  return cache;
}

StatusOr<std::unique_ptr<DeltaState>> Mixers::NewDeltaState(const DeltaShape& shape, int slots) {
  if (shape.head_dim > kMaxDeltaDim || shape.head_dim % 4 != 0) {
    return Invalid("the GPU runs delta attention with heads of a multiple of 4 up to {}, not {}; use `device: cpu`",
                   kMaxDeltaDim, shape.head_dim);
  }
  auto state = std::make_unique<GpuDeltaState>(gpu_, shape);
  RETURN_IF_ERROR(state->memory.Reserve(slots * shape.SlotBytes()));
  state->SetStorage(state->memory.data(), slots, shape.SlotBytes());
  return state;
}

void Mixers::Begin(const Batch& batch, int ahead) {
  ahead_ = ahead;
  rows_.clear();
  sequences_.clear();
  pages_.clear();
  for (const SequenceRows& sequence : batch.sequences) {
    sequences_.push_back({static_cast<int>(rows_.size()), sequence.count, sequence.position, sequence.slot});
    for (int i = 0; i < sequence.count; ++i) rows_.push_back({sequence.position + i, static_cast<int>(pages_.size())});
    pages_.insert(pages_.end(), sequence.pages.begin(), sequence.pages.end());
  }
  Packing packing;
  const auto rows = packing.Add<RowInfo>(std::ssize(rows_));
  const auto sequences = packing.Add<SequenceInfo>(std::ssize(sequences_));
  const auto pages = packing.Add<PageId>(CeilPowerOfTwo(pages_.size()));  // padded, so graphs are reused
  std::byte* const table = Upload(gpu_.queue, table_, packing.bytes(), [&](std::byte* out) {
    std::ranges::copy(rows_, rows.In(out));
    std::ranges::copy(sequences_, sequences.In(out));
    std::ranges::copy(pages_, pages.In(out));
  });
  view_ = {rows.In(table), sequences.In(table), pages.In(table)};
}

void Mixers::Rotate(const Heads& in, const RopeTable& table, const Heads& out) {
  const Rope& rope = static_cast<const GpuRope&>(table).rope;
  const Memory& turns = static_cast<const GpuRope&>(table).turns;
  const int pairs = static_cast<int>(rope.frequencies.size());
  const int width = in.first.width;
  if (pairs == 0 && in.first.data == out.first.data) return;
  gpu_.queue.Launch(kRotateKernel, {in.first.count, CeilDiv(in.count * (width - pairs), kRowThreads), 1, kRowThreads},
                    {ViewOf(in), ViewOf(out), view_.rows, reinterpret_cast<const double*>(turns.data()), in.count,
                     width, pairs, rope.adjacent ? 2 : 1, rope.adjacent ? 1 : pairs, rope.amplitude},
                    {{in, table_.region(), turns.region()}, {out}});
}

void Mixers::StoreKv(const Heads& keys, const Heads& values, KvCache& kv_cache) {
  const auto& cache = static_cast<GpuCache&>(kv_cache);
  const CacheShape& shape = cache.shape;
  const int threads = std::min(RoundUp(shape.key_dim, kWarp), 1024);
  gpu_.queue.Launch(kStoreKernel, {keys.first.count, shape.heads, shape.latent ? 1 : 2, threads},
                    {ViewOf(keys), ViewOf(values), ViewOfCache(cache), view_},
                    {{keys, shape.latent ? Region() : values, table_.region()}, {cache.memory.region()}});
}

void Mixers::Attend(const Heads& queries, const KvCache& kv_cache, const AttentionOptions& options, const Heads& out) {
  Queue& queue = gpu_.queue;
  const auto& cache = static_cast<const GpuCache&>(kv_cache);
  const CacheShape& shape = cache.shape;
  const int rows = queries.first.count;
  const AttentionArgs args{.queries = ViewOf(queries),
                           .out = ViewOf(out),
                           .cache = ViewOfCache(cache),
                           .batch = view_,
                           .heads = queries.count,
                           .value_dim = shape.value_dim,
                           .scale = options.scale,
                           .decode_count = queries.first.decode_count};
  const Access access{{queries, cache.memory.region(), table_.region()}, {out}};
  const std::optional<FlashKernels> flash = FindFlashKernels(args.cache, shape.value_dim);
  if (options.precision == Precision::kFloat || !flash || !IsAligned(queries) || !IsAligned(out)) {
    return queue.Launch(kFloatAttentionKernel,
                        {rows, queries.count, 1, kAttentionThreads, 4 * (kPageTokens + shape.value_dim)}, args, access);
  }
  AttendDecodeRows(args, flash->narrow, access);
  if (rows > args.decode_count) {
    AttendPrefillRows(args, flash->wide.shared_bytes <= queue.limits().block_shared_bytes ? flash->wide : flash->narrow,
                      access);
  }
}

void Mixers::AttendDecodeRows(AttentionArgs args, const FlashKernel& flash, const Access& access) {
  constexpr int kWantedBlocks = 256;  // for one long row
  args.query_tiles = CeilDiv(args.heads / args.cache.heads, flash.queries);
  args.max_splits = CeilDiv(kWantedBlocks, args.query_tiles * args.cache.heads);
  int pages = 1;
  for (const RowInfo& row : std::span(rows_).first(args.decode_count))
    pages = std::max(pages, (row.position + ahead_) / kPageTokens + 1);
  args.splits = std::min(CeilPowerOfTwo(pages), args.max_splits);

  const int64_t row_floats = int64_t{args.heads} * args.splits * (args.value_dim + kPartialExtra);
  const int max_rows = static_cast<int>(std::clamp<int64_t>(kAttentionPartialBytes / (4 * row_floats), 1, UINT16_MAX));
  for (args.first = 0; args.first < args.decode_count; args.first += max_rows) {
    const int rows = std::min(max_rows, args.decode_count - args.first);
    args.partials = scratch_.ReserveScratch<float>(rows * row_floats);
    const Region partials(args.partials, 4 * row_floats * rows);
    gpu_.queue.Launch(flash.kernel,
                      {args.splits, args.query_tiles * args.cache.heads, rows, flash.threads, flash.shared_bytes}, args,
                      {access.reads, {partials}});
    gpu_.queue.Launch(kMergeSplitsKernel, {CeilDiv(args.value_dim, kPiece), args.heads, rows, kAttentionThreads}, args,
                      {{partials, table_.region()}, access.writes});
  }
}

void Mixers::AttendPrefillRows(AttentionArgs args, const FlashKernel& flash, const Access& access) {
  int longest = 0;
  for (const SequenceInfo& sequence : sequences_) {
    const int rows = std::min(sequence.count, sequence.first_row + sequence.count - args.decode_count);
    if (rows <= 0 && longest == 0) ++args.first;
    longest = std::max(longest, rows);
  }
  const int tiles = CeilDiv(longest * (args.heads / args.cache.heads), flash.queries);
  const int sequences = static_cast<int>(sequences_.size()) - args.first;
  gpu_.queue.Launch(flash.kernel, {tiles, args.cache.heads, sequences, flash.threads, flash.shared_bytes}, args,
                    access);
}

void Mixers::Decay(const DecayWeights& weights, const Heads& values) {
  const int dim = values.first.width;
  gpu_.queue.Launch(kDecayKernel, {values.first.count, values.count, 1, RoundUp(dim, kWarp)},
                    {ViewOf(values), weights.bias, weights.rate, dim, weights.floor}, Access::Everything());
}

void Mixers::Delta(const DeltaInputs& in, const float* conv, DeltaState& state, const Rows& out) {
  const auto& slots = static_cast<GpuDeltaState&>(state);
  const DeltaShape& shape = slots.shape;
  const auto view = [&](const Rows& rows) { return ViewOf(Heads::Of(rows, shape.heads)); };
  const int sequences = static_cast<int>(sequences_.size());
  const DeltaArgs args{{view(in.query), view(in.key), view(in.value)},
                       view(in.decay),
                       ViewOf(in.beta),
                       view(out),
                       conv,
                       reinterpret_cast<float*>(slots.memory.data()),
                       scratch_.ReserveScratch<float>(4 * int64_t{out.count} * out.width),
                       view_.sequences,
                       sequences,
                       shape.heads,
                       shape.head_dim,
                       shape.conv_taps,
                       shape.HeadFloats()};
  gpu_.queue.Launch(kPrepareDeltaKernel, {out.count, shape.heads, 1, kDeltaThreads}, args, Access::Everything());
  gpu_.queue.Launch(kDeltaKernel, {CeilDiv(shape.head_dim, kDeltaBlockColumns), shape.heads, sequences, kDeltaThreads},
                    args, Access::Everything());
}

}  // namespace caravan::kernels::cuda
