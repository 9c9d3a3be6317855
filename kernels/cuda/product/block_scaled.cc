#include "kernels/cuda/product/block_scaled.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "base/log.h"
#include "kernels/cuda/gpu/tiling.h"
#include "kernels/cuda/moves.h"

namespace caravan::kernels::cuda {
namespace {

// Each call is padded to a power of two of tokens, so that Verify() can try every size.
constexpr int kMinTokens = kScaleTileSide / kInputTerms;
constexpr int kMaxTokens = 512;

// The memory plan always includes this much scratch for attention, which does not use it during a product.
constexpr int64_t kScratchBytes = kAttentionPartialBytes;

// The limit on a token's relative L2 error. Rounding causes about 0.001, and a misplaced scale far more.
constexpr double kTolerance = 0.004;

bool IsMxfp8(const GpuMatrices& weights) {
  return weights.precision == Precision::kFast && weights.format->name.starts_with("MXFP8");
}

// Returns the rows of a panel, for the fewest equal panels that fit the scratch. Returns 0 if none fits.
int PanelRows(const GpuMatrices& weights) {
  constexpr int kInputRows = kMaxTokens * kInputTerms;
  const int64_t row_bytes = ScaledRows{.rows = 1, .columns = RoundUp(weights.cols, kScaleTileSide)}.Bytes();
  const int64_t most = (kScratchBytes - kInputRows * row_bytes) / (row_bytes + int64_t{sizeof(float)} * kInputRows);
  if (most < kScaleTileSide) return 0;
  const int panels = CeilDiv(weights.rows, static_cast<int>(most / kScaleTileSide * kScaleTileSide));
  return RoundUp(CeilDiv(weights.rows, panels), kScaleTileSide);
}

// Neighbouring blocks differ in size, so that they need different scales.
std::vector<float> TrialValues(int count) {
  std::minstd_rand random(1);  // NOLINT(cert-msc51-cpp): every worker must decide alike
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = std::ldexp(uniform(random), i / kScaleBlock % 5 - 2);
  return values;
}

bool Agree(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(double{actual[i]} - expected[i], 2);
    size += std::pow(double{expected[i]}, 2);
  }
  return error <= kTolerance * kTolerance * size;
}

}  // namespace

void BlockScaled::SelectAlgorithm(const GpuMatrices& weights, const Plain& plain) {
  if (!gpu_.queue.limits().has_block_scaled_mma || !IsMxfp8(weights) || library_missing_) return;
  if (!cublas_) {
    StatusOr<std::unique_ptr<Cublas>> opened = Cublas::Open();
    library_missing_ = !opened.ok();
    if (library_missing_)
      return Log(LogLevel::kInfo, "MXFP8 prompts take the plain kernel: {}", Message(opened.status()));
    cublas_ = *std::move(opened);
  }
  const auto [entry, is_new] = methods_.try_emplace({weights.rows, weights.cols});
  if (!is_new) return;
  StatusOr<Method> method = Find(weights, plain);
  if (const Status failure = gpu_.queue.Finish(); !failure.ok()) method = failure;
  if (method.ok()) {
    entry->second = *method;
    Log(LogLevel::kInfo, "MXFP8 matrices of {} by {} take cuBLASLt's block-scaled product", weights.rows, weights.cols);
  } else {
    Log(LogLevel::kWarning, "MXFP8 matrices of {} by {} take the plain kernel: {}", weights.rows, weights.cols,
        Message(method.status()));
  }
}

bool BlockScaled::Supports(const GpuMatrices& weights) const {
  const auto found = methods_.find({weights.rows, weights.cols});
  return found != methods_.end() && found->second && IsMxfp8(weights);
}

BlockScaled::Operands BlockScaled::ReserveOperands(int panel_rows, int cols, int tokens) {
  const int columns = RoundUp(cols, kScaleTileSide);
  const int input_rows = kInputTerms * static_cast<int>(std::bit_ceil<unsigned>(std::max(tokens, kMinTokens)));
  Operands operands{{.rows = panel_rows, .columns = columns}, {.rows = input_rows, .columns = columns}, nullptr};
  auto* next = scratch_.ReserveScratch<uint8_t>(kScratchBytes);
  if (next == nullptr) return operands;
  for (ScaledRows* rows : {&operands.weights, &operands.inputs}) {
    rows->values = std::exchange(next, next + rows->Bytes());
    rows->scales = rows->values + rows->ValueBytes();
  }
  operands.sums = reinterpret_cast<float*>(next);
  return operands;
}

StatusOr<BlockScaled::Method> BlockScaled::Find(const GpuMatrices& weights, const Plain& plain) {
  Method method{PanelRows(weights)};
  if (method.panel_rows == 0) return Invalid("their rows are too long");
  RETURN_IF_ERROR(scratch_.Reserve(kScratchBytes));
  const Operands operands = ReserveOperands(method.panel_rows, weights.cols, kMaxTokens);
  ASSIGN_OR_RETURN(method.algorithm, cublas_->Choose(operands.weights, operands.inputs));
  GpuMatrices panel = weights;
  panel.rows = std::min(weights.rows, method.panel_rows);
  RETURN_IF_ERROR(Verify(method, panel, plain));
  return method;
}

// Checks cuBLASLt against the plain kernel, and that a token's result does not depend on the batch. The test tokens are
// overlapping windows of one row. The results fit the memory planned for partial sums, which no step has used yet.
Status BlockScaled::Verify(const Method& method, const GpuMatrices& panel, const Plain& plain) {
  constexpr int kShift = kScaleBlock + 4;
  constexpr int kEvery = 9;  // the plain kernel computes only every ninth token
  const int count = kMaxTokens * kShift + panel.cols;
  Memory memory(gpu_);
  RETURN_IF_ERROR(memory.Reserve(int64_t{sizeof(float)} * (count + int64_t{kMaxTokens} * panel.rows)));
  auto* const values = reinterpret_cast<float*>(memory.data());
  WriteRows(gpu_.queue, TrialValues(count), {values, 1, count, count}, MapArgs::Kind::kCopy);
  const Rows in{values, kMaxTokens, panel.cols, kShift};
  const size_t width = panel.rows;

  const auto compute = [&](const Rows& tokens, bool scaled) -> StatusOr<std::vector<float>> {
    const Rows out{values + count, tokens.count, panel.rows, panel.rows};
    scaled ? Run(method, tokens, panel, Epilogue::kStore, {}, out) : plain(tokens, panel, out);
    std::vector<float> sums(tokens.count * width);
    RETURN_IF_ERROR(ReadRows(gpu_.queue, out, sums));
    return sums;
  };
  const Rows some{values, CeilDiv(kMaxTokens, kEvery), panel.cols, int64_t{kEvery} * kShift};
  ASSIGN_OR_RETURN(const std::vector<float> expected, compute(some, false));
  ASSIGN_OR_RETURN(const std::vector<float> whole, compute(in, true));
  for (int i = 0; i < some.count; ++i) {
    if (!Agree({&whole[width * i * kEvery], width}, {&expected[width * i], width}))
      return Error(StatusCode::kInternal, "cuBLASLt's product disagrees with it");
  }
  for (int tokens = kMinTokens - 1; tokens < kMaxTokens; tokens = 2 * tokens + 1) {
    ASSIGN_OR_RETURN(const std::vector<float> part, compute(in.Slice(kMaxTokens - tokens, tokens), true));
    if (!std::ranges::equal(part, std::span(whole).last(part.size())))
      return Error(StatusCode::kInternal, "cuBLASLt's product for a token depends on the other tokens");
  }
  return OkStatus();
}

void BlockScaled::Run(const Rows& in, const GpuMatrices& weights, Epilogue epilogue, Activation activation,
                      const Rows& out) {
  Run(*methods_.at({weights.rows, weights.cols}), in, weights, epilogue, activation, out);
}

void BlockScaled::Run(const Method& method, const Rows& in, const GpuMatrices& weights, Epilogue epilogue,
                      Activation activation, const Rows& out) {
  Queue& queue = gpu_.queue;
  for (int token = 0; token < in.count; token += kMaxTokens) {
    const Rows tokens = in.Slice(token, std::min(kMaxTokens, in.count - token));
    const auto [panel, inputs, sums] = ReserveOperands(method.panel_rows, weights.cols, tokens.count);
    queue.Launch(kQuantizeInputKernel, {inputs.rows / kInputTerms, CeilDiv(inputs.columns, kRowChunk), 1, kRowThreads},
                 {ViewOf(tokens), inputs, tokens.count, tokens.width},
                 {{tokens}, {Region(inputs.values, inputs.Bytes())}});
    for (int row = 0; row < weights.rows; row += panel.rows) {
      const int rows = std::min(panel.rows, weights.rows - row);
      queue.Launch(kUntileKernel, {panel.columns / kScaleTileSide, panel.rows / kStripRows, 1, kUntileThreads},
                   {weights.data + PlacedBytes(*weights.format, row, weights.cols, weights.precision), panel,
                    CeilDiv(rows, kStripRows)},
                   {{}, {Region(panel.values, panel.Bytes())}});
      cudaStream_t stream = queue.Flush();
      if (queue.failed()) return;
      queue.Fail(cublas_->Multiply(method.algorithm, panel, inputs, sums, stream));
      const Rows target = out.Slice(token, tokens.count).Columns(row, rows);
      queue.Launch(kSumTermsKernel, {tokens.count, CeilDiv(rows, kRowChunk), 1, kRowThreads},
                   {sums, ViewOf(target), panel.rows, rows, epilogue, activation},
                   {{Region(sums, int64_t{sizeof(float)} * inputs.rows * panel.rows)}, {target}});
    }
  }
}

}  // namespace caravan::kernels::cuda
