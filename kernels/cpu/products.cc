#include "kernels/cpu/products.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"

namespace caravan::kernels::cpu {
namespace {

// The last of `items` that starts at or before `task`.
const auto& OwnerOf(const auto& items, int task) {
  return *(std::partition_point(items.begin(), items.end(), [&](const auto& item) { return item.first_task <= task; }) -
           1);
}

}  // namespace

void ProductRunner::Add(const Product& product) {
  CARAVAN_CHECK(product.in.width == product.weights->cols && product.out.width == product.weights->rows);
  if (product.out.count == 0) return;
  Job& job = jobs_.emplace_back(Job{.product = product, .first_task = tile_tasks_});
  // Slicing out a single row lets all the experts of one token share its encoded input.
  if (product.row_indices.size() == 1)
    job.product.in = product.in.Slice(product.row_indices[0], 1), job.product.row_indices = {};
  job.weights = Prepare(job.product, *product.weights);
  if (product.up != nullptr) job.up = Prepare(job.product, *product.up);
  tile_tasks_ += CeilDiv(product.weights->rows, kTileRows);
}

ProductRunner::Factor ProductRunner::Prepare(const Product& product, const Matrix& matrix) {
  const ProductKernel kernel = kernels_.product(*matrix.format, product.precision);
  const Rows& in = product.in;
  for (int token = 0; matrix.observer != nullptr && token < product.out.count; ++token) {
    matrix.observer->Observe(std::span(in[product.row_indices.empty() ? token : product.row_indices[token]], in.width));
  }
  // Products that share an input are added one after another.
  for (int i = static_cast<int>(encodes_.size()) - 1; i >= 0; --i) {
    const Encode& known = encodes_[i];
    if (known.in.data != in.data || known.in.width != in.width ||
        known.row_indices.data() != product.row_indices.data())
      break;
    if (known.encoding == kernel.encoding) return {kernel, i};
  }

  const int count = product.out.count;
  Encode encode{in, product.row_indices, kernel.encoding, {.count = count}, encoded_bytes_, encode_tasks_};
  if (kernel.encoding.kind == Encoding::Kind::kFloat && product.row_indices.empty()) {
    encode.input = {reinterpret_cast<std::byte*>(in.data), count, in.stride * int64_t{sizeof(float)}};
  } else if (const bool int8 = kernel.encoding.kind == Encoding::Kind::kInt8;
             int8 || kernel.encoding.kind == Encoding::Kind::kFloatSpans) {
    encode.input.token_bytes = int8 ? sizeof(Int8Chunk) : sizeof(float) * std::min(in.width, kSpanValues);
    encode.input.chunk_bytes = count * encode.input.token_bytes;
    encoded_bytes_ += CeilDiv(in.width, int8 ? Int8Chunk::kValues : kSpanValues) * encode.input.chunk_bytes;
    encode_tasks_ += count;
  } else {
    encode.input.token_bytes = int64_t{in.width} * (kernel.encoding.kind == Encoding::Kind::kBf16 ? 2 : 4);
    encoded_bytes_ += count * encode.input.token_bytes;
    encode_tasks_ += count;
  }
  overread_bytes_ = std::max(overread_bytes_, kUnitTokens * int64_t{in.width + Int8Chunk::kValues} * 2);
  encodes_.push_back(encode);
  return {kernel, static_cast<int>(encodes_.size()) - 1};
}

void ProductRunner::Run() {
  if (jobs_.empty()) return;
  auto* encoded = encoded_.ReserveScratch<std::byte>(encoded_bytes_ + overread_bytes_);
  for (Encode& encode : encodes_) {
    if (encode.input.data == nullptr) encode.input.data = encoded + encode.offset;
  }
  pool_.ForEachSmall(encode_tasks_, encodes_.front().in.width, [&](int task) {
    const Encode& encode = OwnerOf(encodes_, task);
    const int token = task - encode.first_task;
    const float* row = encode.in[encode.row_indices.empty() ? token : encode.row_indices[token]];
    kernels_.encode(encode.encoding, row, encode.in.width, encode.input.Slice(token, 1));
  });
  pool_.ForEach(tile_tasks_, [&](int task, int /*thread*/) {
    const Job& job = OwnerOf(jobs_, task);
    RunTile(job, (task - job.first_task) * kTileRows);
  });
  encodes_.clear();
  jobs_.clear();
  encode_tasks_ = tile_tasks_ = 0;
  encoded_bytes_ = 0;
}

void ProductRunner::RunTile(const Job& job, int first_row) const {
  const Product& product = job.product;
  const int rows = std::min(kTileRows, product.weights->rows - first_row);
  alignas(64) float sums[kTileTokens][kTileRows];
  alignas(64) float up_sums[kTileTokens][kTileRows];
  for (int first = 0; first < product.out.count; first += kTileTokens) {
    const int tokens = std::min(kTileTokens, product.out.count - first);
    const auto multiply = [&](const Factor& factor, const Matrix& matrix, float* out) {
      factor.kernel.tile(matrix, first_row, encodes_[factor.encode].input.Slice(first, tokens), out);
    };
    // The tokens' outputs are far apart, so prefetch them to avoid a cache miss for each.
    for (int t = 0; t < tokens; ++t) {
      for (int row = 0; row < rows; row += 16) __builtin_prefetch(product.out[first + t] + first_row + row, 1, 2);
    }
    multiply(job.weights, *product.weights, sums[0]);
    for (int t = 0; product.bias != nullptr && t < tokens; ++t) {
      kernels_.add_scaled(product.bias + first_row, 1, rows, sums[t]);
    }
    if (product.up != nullptr) {
      multiply(job.up, *product.up, up_sums[0]);
      kernels_.activate(product.activation, up_sums[0], tokens * kTileRows, sums[0]);
    }
    kernels_.put_tile(sums[0], product.add, product.out.Slice(first, tokens).Columns(first_row, rows));
  }
}

}  // namespace caravan::kernels::cpu
