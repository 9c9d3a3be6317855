#include "kernels/cuda/product/multiplier.h"

#include <algorithm>

#include "kernels/cuda/format_table.h"
#include "kernels/cuda/moves.h"
#include "kernels/cuda/product/product_plan.h"

namespace caravan::kernels::cuda {
namespace {

int64_t StagedWords(const Heads& heads) { return int64_t{heads.count} * RoundUp(heads.first.width, kPiece) / 2; }

bool SameKind(const GpuMatrices& a, const GpuMatrices& b) { return a.format == b.format && a.precision == b.precision; }

// Whether a norm's heads are the pieces of whole rows.
bool IsWholeRows(const Heads& heads) {
  return heads.count == 1 || (heads.stride == heads.first.width && heads.stride % kPiece == 0);
}

Rows WholeRows(const Heads& heads) { return heads.first.Columns(0, heads.count * heads.first.width); }

Product ShapeOf(const GpuMatrices& weights) {
  return {.matrix_bytes = weights.matrix_bytes,
          .columns = weights.cols,
          .tiles = CeilDiv(weights.cols, TilingOf(*weights.format).columns)};
}

}  // namespace

uint32_t* Multiplier::ReserveStaged(const Heads& heads) {
  staged_watch_.unchanged = false;
  staged_rows_ = heads;
  return staged_.ReserveScratch<uint32_t>(heads.first.count * StagedWords(heads));
}

void Multiplier::Normalize(const Heads& in, const float* gain, int gain_stride, float epsilon, const Heads& out) {
  const int rows = in.first.count;
  const int width = in.first.width;
  const int pieces = CeilDiv(width, kPiece);
  const bool feeds = IsWholeRows(in) && IsWholeRows(out) && !Region(in).Overlaps(out);
  uint32_t* const staged = feeds && rows > 1 ? ReserveStaged(OneHead(WholeRows(out))) : nullptr;
  const int warps = std::min(CeilDiv(pieces, kNormPieces), 32);
  queue_.Launch(kNormKernel, {rows, in.count, 1, warps * kWarp, pieces * int{sizeof(float)}},
                {ViewOf(in), ViewOf(out), gain, gain_stride, staged, width, epsilon},
                {{in, Region(gain, int64_t{sizeof(float)} * ((in.count - 1) * gain_stride + width))},
                 {out, staged != nullptr ? staged_.region() : Region()}});
  if (staged != nullptr) staged_watch_ = {{out}, true};
  if (feeds && rows == 1 && (in.count == 1 || gain_stride == width) && IsAligned(in) &&
      reinterpret_cast<uintptr_t>(gain) % 16 == 0) {
    norm_in_ = WholeRows(in);
    norm_out_ = WholeRows(out);
    norm_ = {gain, epsilon, width};
    norm_watch_ = {{in, out}, true};
  }
}

Region Multiplier::Stage(const Heads& in, Product& p) {
  const Rows& cached = staged_rows_.first;
  const int64_t skipped = cached.stride == 0 ? 0 : (in.first.data - cached.data) / cached.stride;
  if (staged_watch_.unchanged && skipped >= 0 && skipped + in.first.count <= cached.count &&
      cached[static_cast<int>(skipped)] == in.first.data && cached.stride == in.first.stride &&
      cached.width == in.first.width && staged_rows_.count == in.count && staged_rows_.stride == in.stride) {
    p.staged = reinterpret_cast<uint32_t*>(staged_.data()) + skipped * StagedWords(in);
  } else {
    uint32_t* const staged = ReserveStaged(in);
    const int chunks = CeilDiv(static_cast<int>(2 * StagedWords(in)), kRowChunk);
    queue_.Launch(kStageKernel, {in.first.count, chunks, 1, kRowThreads},
                  {ViewOf(in), staged, in.count, in.first.width}, {{in}, {staged_.region()}});
    staged_watch_ = {{in}, true};
    p.staged = staged;
  }
  return staged_.region();
}

bool Multiplier::TakesChoices(const GpuMatrices& weights) const {
  constexpr int kMaxChoices = 1 << 16;
  Product p = ShapeOf(weights);
  p.strips = CeilDiv(weights.rows, kStripRows);
  p.epilogue = Epilogue::kGated;
  PlanSplitK(p, Phase::kDecode, true);
  return weights.precision == Precision::kFast && PlanGemv(p, TilingOf(*weights.format), queue_.limits(), kMaxChoices);
}

int Multiplier::TaskWidth(const GpuMatrices& weights, int typical, Phase phase) const {
  if (weights.precision == Precision::kFloat) return kFloatGemmSide;
  return kGemmWidths[ChooseWidth(typical, phase, TilingOf(*weights.format), queue_.limits())];
}

void Multiplier::Run(const Job& job) {
  const Factor& first = job.factors.front();
  if (job.epilogue == Epilogue::kGated &&
      (first.weights->precision == Precision::kFloat || !SameKind(*first.weights, *job.up))) {
    const Factor up{job.up, first.out};
    Run({job.in, {&up, 1}, Epilogue::kStore, nullptr, {}, job.dispatch});
    return Run({job.in, job.factors, Epilogue::kGateOut, nullptr, job.activation, job.dispatch});
  }
  const Rows& rows = job.in.first;
  if (job.dispatch != nullptr) return RunPhase(job, 0, rows.count, job.dispatch->phase);
  for (int row = 0; row < rows.decode_count; row += kMaxDecodeRows) {
    RunPhase(job, row, std::min(kMaxDecodeRows, rows.decode_count - row), Phase::kDecode);
  }
  if (rows.count > rows.decode_count) RunPrefill(job, rows.decode_count, rows.count - rows.decode_count);
}

void Multiplier::SelectAlgorithm(const GpuMatrices& weights) {
  scaled_.SelectAlgorithm(weights, [this](const Rows& in, const GpuMatrices& panel, const Rows& out) {
    RunPhase({OneHead(in), std::array{Factor{&panel, OneHead(out)}}}, 0, in.count, Phase::kPrefill);
  });
}

void Multiplier::RunPrefill(const Job& job, int first, int count) {
  const auto is_scaled = [&](const Factor& factor) { return scaled_.Supports(*factor.weights); };
  if (job.in.count > 1 || !std::ranges::all_of(job.factors, is_scaled))
    return RunPhase(job, first, count, Phase::kPrefill);
  const Rows in = job.in.first.Slice(first, count);
  const bool gated = job.epilogue == Epilogue::kGated;  // and so `up` has the same format and shape
  for (const Factor& factor : job.factors) {
    const Rows out = factor.out.first.Slice(first, count);
    if (gated) scaled_.Run(in, *job.up, Epilogue::kStore, {}, out);
    scaled_.Run(in, *factor.weights, gated ? Epilogue::kGateOut : job.epilogue, job.activation, out);
  }
}

// Neighbouring factors of one format share a launch.
void Multiplier::RunPhase(const Job& job, int first, int count, Phase phase) {
  const Heads in = SliceRows(job.in, first, count);
  for (auto factor = job.factors.begin(); factor != job.factors.end();) {
    const GpuMatrices& kind = *factor->weights;
    const bool floats = kind.precision == Precision::kFloat;
    Product p = ShapeOf(kind);
    Access access;
    do {
      const Heads out = job.dispatch != nullptr ? factor->out : SliceRows(factor->out, first, count);
      access.writes[p.target_count] = out;
      p.targets[p.target_count++] = {factor->weights->data, ViewOf(out), factor->weights->rows, p.strips};
      p.strips += CeilDiv(factor->weights->rows, kStripRows);
    } while (++factor != job.factors.end() && !floats && p.target_count < kMaxTargets &&
             SameKind(kind, *factor->weights));
    p.up = job.up != nullptr ? job.up->data : nullptr;
    p.epilogue = job.epilogue;
    p.activation = job.activation;
    p.tokens = count;
    p.heads = in.count;
    if (job.dispatch != nullptr) {
      p.choices = job.dispatch->choices;
      p.tasks = job.dispatch->tasks;
      p.pairs = job.dispatch->pairs;
      p.pairs_per_input = job.dispatch->pairs_per_input;
      access.reads[1] = job.dispatch->region;
    }
    if (floats) {
      RunFloats(p, in, access, job.dispatch);
      continue;
    }
    PlanSplitK(p, phase, job.dispatch != nullptr || in.count > 1);
    const bool single =
        job.dispatch != nullptr ? p.choices != nullptr : phase == Phase::kDecode && count == 1 && IsAligned(in);
    if (!single || !RunGemv(p, *kind.format, in, access, job.dispatch))
      RunGemm(p, *kind.format, in, access, job.dispatch, phase);
  }
}

void Multiplier::RunFloats(Product p, const Heads& in, Access access, const Dispatch* dispatch) {
  Heads aligned = in;
  if (!IsAligned(in)) {
    const int width = in.count * p.columns;
    aligned = Heads::Of({partials_.ReserveScratch<float>(int64_t{p.tokens} * width), p.tokens, width, width}, in.count);
    for (int head = 0; head < in.count; ++head) Map(queue_, MapArgs::Kind::kCopy, in[head], aligned[head]);
  }
  p.in = ViewOf(aligned);
  access.reads[0] = aligned;
  const int side = dispatch == nullptr && p.tokens == 1 ? 1 : kFloatGemmSide;
  const int threads = std::clamp(CeilDiv(p.columns, kPiece) * kWarp, kFloatGemmSide * kFloatGemmSide, kFloatThreads);
  const int token_blocks = dispatch != nullptr ? dispatch->task_count : CeilDiv(p.tokens, side);
  queue_.Launch(side == 1 ? kFloatGemvKernel : kFloatGemmKernel,
                {CeilDiv(p.targets[0].rows, side), token_blocks, p.heads, threads}, p, access);
}

bool Multiplier::RunGemv(Product p, const Format& format, const Heads& in, Access access, const Dispatch* dispatch) {
  const std::optional<Grid> grid =
      PlanGemv(p, TilingOf(format), queue_.limits(), dispatch != nullptr ? dispatch->pair_count : in.count);
  if (!grid) return false;
  Heads source = in;
  // Fuse the preceding RMS norm into the GEMV if possible. The kernel must not write to the norm's input.
  if (dispatch == nullptr && norm_watch_.unchanged && in.count == 1 && in.first.data == norm_out_.data &&
      in.first.width == norm_out_.width && p.columns <= grid->threads / kWarp * kRegisterPieces * kPiece &&
      !access.Writes(norm_in_)) {
    source = OneHead(norm_in_);
    p.norm = norm_;
  }
  p.in = ViewOf(source);
  access.reads[0] = source;
  access.streams_weights = true;
  queue_.Launch(KernelsOf(format).gemv, *grid, p, access);
  return true;
}

void Multiplier::RunGemm(Product p, const Format& format, const Heads& in, Access access, const Dispatch* dispatch,
                         Phase phase) {
  const Tiling& tiling = TilingOf(format);
  const int index = ChooseWidth(dispatch != nullptr ? dispatch->task_width : p.tokens, phase, tiling, queue_.limits());
  const Grid grid =
      PlanGemm(p, tiling, queue_.limits(), kGemmWidths[index], dispatch != nullptr ? dispatch->task_count : 0);
  if (p.SplitCount() > 1)
    p.partials =
        partials_.ReserveScratch<float>(int64_t{p.SplitCount()} * p.tokens * p.strips * p.Matrices() * kStripRows);
  access.reads[0] = Stage(in, p);
  access.streams_weights = true;
  if (p.partials == nullptr) return queue_.Launch(KernelsOf(format).gemm[index], grid, p, access);
  queue_.Launch(KernelsOf(format).gemm[index], grid, p, {access.reads, {partials_.region()}, true});
  queue_.Launch(kSplitKReduceKernel, {CeilDiv(4 * p.strips, kReduceThreads), p.tokens, 1, kReduceThreads}, p,
                {{partials_.region()}, access.writes});
}

}  // namespace caravan::kernels::cuda
