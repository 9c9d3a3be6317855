#include "kernels/cuda/gpu/common.cuh"
#include "kernels/cuda/gpu/rowwise.h"

namespace caravan::kernels::cuda {
namespace {

__global__ void MapKernel(const MapArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int column = blockIdx.y * kRowChunk + 4 * Thread();
  float* const out = a.out.At(blockIdx.x);
  float4 v{};
  if (a.kind != MapArgs::Kind::kZero) {
    v = LoadQuad(a.in.At(a.sources != nullptr ? a.sources[blockIdx.x] : blockIdx.x), column, a.width);
  }
  if (a.kind == MapArgs::Kind::kAdd) v = v + LoadQuad(out, column, a.width);
  if (a.kind == MapArgs::Kind::kGate) {
    v = LoadQuad(out, column, a.width) * float4{Sigmoid(v.x), Sigmoid(v.y), Sigmoid(v.z), Sigmoid(v.w)};
  }
  StoreQuad(out, column, a.width, v);
}

__global__ void ScaleKernel(const ScaleArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int column = blockIdx.y * kRowChunk + 4 * Thread();
  float* const row = a.values.At(blockIdx.x);
  StoreQuad(row, column, a.width, LoadQuad(row, column, a.width) * a.factor);
}

// A warp writes one piece.
CARAVAN_DEVICE void StagePiece(uint32_t* staged, int64_t piece, float4 v) {
  uint32_t* const words = staged + piece * (kPiece / 2) + Lane() % 8 * 8 + Lane() / 8;
  words[0] = PackHalves(v.x, v.z);
  words[4] = PackHalves(v.y, v.w);
}

__global__ void StageKernel(const StageArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int head_pieces = Ceil(a.width, kPiece);
  const int piece = blockIdx.y * Warps() + Warp();
  if (piece >= a.heads * head_pieces) return;
  const float4 v =
      LoadQuad(a.in.At(blockIdx.x, piece / head_pieces), piece % head_pieces * kPiece + 4 * Lane(), a.width);
  StagePiece(a.staged, int64_t{blockIdx.x} * a.heads * head_pieces + piece, v);
}

__global__ void __launch_bounds__(1024) NormKernel(const NormArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  auto* const squares = reinterpret_cast<float*>(SharedMemory());
  const float* const in = a.in.At(blockIdx.x, blockIdx.y);
  const float* const gain = a.gain + blockIdx.y * a.gain_stride;
  const int pieces = Ceil(a.width, kPiece);
  const auto load = [&](const float* row, int piece) { return LoadQuad(row, piece * kPiece + 4 * Lane(), a.width); };
  const auto square = [&](int piece, float4 x) {
    const float sum = WarpSum(Dot(x, x));
    if (Lane() == 0 && piece < pieces) squares[piece] = sum;
  };
  const auto store = [&](int piece, float4 y) {
    if (piece >= pieces) return;
    StoreQuad(a.out.At(blockIdx.x, blockIdx.y), piece * kPiece + 4 * Lane(), a.width, y);
    if (a.staged != nullptr) StagePiece(a.staged, (int64_t{blockIdx.x} * gridDim.y + blockIdx.y) * pieces + piece, y);
  };

  float4 regs[kNormPieces];
  float4 gains[kNormPieces];
#pragma unroll
  for (int i = 0; i < kNormPieces; ++i)
    regs[i] = load(in, Warp() + i * Warps()), gains[i] = load(gain, Warp() + i * Warps());
#pragma unroll
  for (int i = 0; i < kNormPieces; ++i) square(Warp() + i * Warps(), regs[i]);
  const int beyond = Warp() + kNormPieces * Warps();
  for (int piece = beyond; piece < pieces; piece += Warps()) square(piece, load(in, piece));
  __syncthreads();
  const float scale = InverseRms(squares, a.width, a.epsilon);
#pragma unroll
  for (int i = 0; i < kNormPieces; ++i) store(Warp() + i * Warps(), regs[i] * gains[i] * scale);
  for (int piece = beyond; piece < pieces; piece += Warps()) store(piece, load(in, piece) * load(gain, piece) * scale);
}

__global__ void RotateKernel(const RotateArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const int head_items = a.width - a.pairs;
  const int index = blockIdx.y * kRowThreads + Thread();
  if (index >= a.heads * head_items) return;
  const int item = index % head_items;
  const float* const in = a.in.At(blockIdx.x, index / head_items);
  float* const out = a.out.At(blockIdx.x, index / head_items);
  if (item >= a.pairs) {
    out[item + a.pairs] = in[item + a.pairs];
    return;
  }
  const float x = in[item * a.step];
  const float y = in[item * a.step + a.partner];
  // Reduce the angle modulo 2 pi in double precision: a float32 angle would be off by 0.008 near position 262,144.
  const double turns = a.rows[blockIdx.x].position * a.turns[item];
  float sin, cos;
  sincospif(2 * static_cast<float>(turns - rint(turns)), &sin, &cos);
  out[item * a.step] = a.amplitude * (x * cos - y * sin);
  out[item * a.step + a.partner] = a.amplitude * (x * sin + y * cos);
}

__global__ void __launch_bounds__(1024) MixKernel(const MixArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  auto* const scores = reinterpret_cast<float*>(SharedMemory());
  for (int entry = 0; entry < a.count; ++entry) {
    float squares = 0;
    float dot = 0;
    for (int column = 4 * Thread(); column < a.width; column += 4 * Threads()) {
      const float4 x = LoadQuad(a.entries.At(blockIdx.x, entry), column, a.width);
      squares = Dot(x, x, squares);
      dot = Dot(x, LoadQuad(a.score, column, a.width), dot);
    }
    squares = BlockReduce(squares, Plus());
    dot = BlockReduce(dot, Plus());
    if (Thread() == 0) scores[entry] = dot * rsqrtf(squares / static_cast<float>(a.width) + a.epsilon);
  }
  __syncthreads();
  float largest = scores[0];
  for (int entry = 1; entry < a.count; ++entry) largest = fmaxf(largest, scores[entry]);
  for (int column = 4 * Thread(); column < a.width; column += 4 * Threads()) {
    float4 sum{};
    float total = 0;
    for (int entry = 0; entry < a.count; ++entry) {
      const float weight = __expf(scores[entry] - largest);
      sum = sum + LoadQuad(a.entries.At(blockIdx.x, entry), column, a.width) * weight;
      total += weight;
    }
    StoreQuad(a.out.At(blockIdx.x), column, a.width, sum * (1 / total));
  }
}

}  // namespace

const Kernel<MapArgs> kMapKernel = MapKernel;
const Kernel<ScaleArgs> kScaleKernel = ScaleKernel;
const Kernel<StageArgs> kStageKernel = StageKernel;
const Kernel<NormArgs> kNormKernel = NormKernel;
const Kernel<RotateArgs> kRotateKernel = RotateKernel;
const Kernel<MixArgs> kMixKernel = MixKernel;

}  // namespace caravan::kernels::cuda
