// Flash attention on tensor cores, a page at a time with an online softmax. A block's *queries* are consecutive (token,
// head) pairs of one sequence that share a KV head.

#include "kernels/cuda/gpu/cache.cuh"
#include "kernels/sampling.h"

namespace caravan::kernels::cuda {
namespace {

// The warps form `kWarpGroups_` groups, each with 16 * `kTiles` queries. The warps of a group divide a page's tokens
// for the query-key product, and the value's columns for the product with the softmax's weights.
template <int kKeyDim_, int kValueDim_, int kWarpGroups_, int kWarpsPerGroup_, int kTiles_, int kStages_>
struct Shape {
  static constexpr int kKeyDim = kKeyDim_, kValueDim = kValueDim_;
  static constexpr int kWarpsPerGroup = kWarpsPerGroup_, kTiles = kTiles_, kStages = kStages_;
  static constexpr bool kLatent = kKeyDim != kValueDim;
  static constexpr int kQueries = kWarpGroups_ * kTiles * 16;
  static constexpr int kThreads = kWarpGroups_ * kWarpsPerGroup * kWarp;
  static constexpr int kOwnTokens = kPageTokens / kWarpsPerGroup;
  static constexpr int kOwnColumns = kValueDim / kWarpsPerGroup;

  static constexpr int kLineBytes = 2 * kKeyDim;
  static constexpr int kVectorsBytes = kPageTokens * kLineBytes;
  static constexpr int kStageBytes = kVectorsBytes * (kLatent ? 1 : 2);
  static constexpr int kPagesAt = kQueries * kLineBytes;
  static constexpr int kWeightsAt = kPagesAt + kStages * kStageBytes;
  static constexpr int kExchangeAt = kWeightsAt + (kWarpsPerGroup > 1 ? kQueries * 2 * kPageTokens : 0);
  static constexpr int kSharedBytes = kExchangeAt + (kWarpsPerGroup > 1 ? kQueries * kWarpsPerGroup * 4 : 0);
};

struct Work {
  int cache_head, group;
  int first_row, first_position, first_page;  // of the sequence's rows in this phase
  int first_query, query_end;
  int page_begin = 0, page_end = 0;

  CARAVAN_DEVICE int Token(int query) const { return min(first_query + query, query_end - 1) / group; }
  CARAVAN_DEVICE int Head(int query) const { return cache_head * group + (first_query + query) % group; }
  CARAVAN_DEVICE bool Has(int query) const { return first_query + query < query_end; }
};

CARAVAN_DEVICE Work FindWork(const AttentionArgs& a, int queries) {
  Work work;
  work.group = a.heads / a.cache.heads;
  const bool decode = a.partials != nullptr;
  if (decode) {
    work.cache_head = blockIdx.y / a.query_tiles;
    work.first_row = a.first + blockIdx.z;
    work.first_query = blockIdx.y % a.query_tiles * queries;
    work.query_end = work.group;
  } else {
    const SequenceInfo sequence = a.batch.sequences[a.first + blockIdx.z];
    work.cache_head = blockIdx.y;
    work.first_row = max(sequence.first_row, a.decode_count);
    work.first_query = (gridDim.x - 1 - blockIdx.x) * queries;  // the longest first
    work.query_end = (sequence.first_row + sequence.count - work.first_row) * work.group;
    if (!work.Has(0)) return work;
  }
  const RowInfo row = a.batch.rows[work.first_row];
  work.first_position = row.position;
  work.first_page = row.first_page;
  const Splits splits(row.position + work.Token(queries - 1), decode ? a.max_splits : 1);
  work.page_begin = decode ? blockIdx.x * splits.each : 0;
  work.page_end = min(work.page_begin + splits.each, splits.pages);
  return work;
}

template <class S, bool kBfloat>
class Flash {
 public:
  CARAVAN_DEVICE Flash(const AttentionArgs& a, const Work& work) : a_(a), work_(work) {
    Unroll<kRows>([&](int row) {
      positions_[row] = work.first_position + work.Token(Query(row));
      largest_[row] = -INFINITY;
    });
  }

  CARAVAN_DEVICE void Run() {
    const auto stage = [&](int page) { return SharedMemory() + S::kPagesAt + page % S::kStages * S::kStageBytes; };
    FetchPage(work_.page_begin, stage(work_.page_begin));
    LoadQueries();
    for (int page = work_.page_begin; page < work_.page_end; ++page) {
      AwaitCopies(0);
      __syncthreads();
      if constexpr (S::kStages > 1) FetchPage(page + 1, stage(page + 1));
      Scores scores = {};
      Score(stage(page), scores);
      OnlineSoftmax(page, scores);
      Accumulate(stage(page) + (S::kLatent ? 0 : S::kVectorsBytes), scores);
      if constexpr (S::kStages == 1) __syncthreads(), FetchPage(page + 1, stage(page + 1));
    }
    Finish();
  }

 private:
  static constexpr int kRows = 2 * S::kTiles;  // queries that a lane has sums for
  using Scores = float[S::kTiles][S::kOwnTokens / 8][4];

  CARAVAN_DEVICE static int WarpInGroup() { return Warp() % S::kWarpsPerGroup; }
  CARAVAN_DEVICE static int GroupFirstQuery() { return Warp() / S::kWarpsPerGroup * S::kTiles * 16; }
  CARAVAN_DEVICE static int Query(int row) { return GroupFirstQuery() + 8 * row + Lane() / 4; }
  CARAVAN_DEVICE static uint32_t Pack(float low, float high) {
    return kBfloat ? PackBfloats(low, high) : PackHalves(low, high);
  }

  // The 16 x 16 square at this line and depth, as a left-hand operand or as transposed values.
  CARAVAN_DEVICE static int SquareAt(int line, int depth, int line_bytes) {
    return Swizzled(line + Lane() % 16, 2 * depth + Lane() / 16, line_bytes);
  }

  CARAVAN_DEVICE void LoadQueries() const {
    constexpr int kQuads = S::kKeyDim / 4;
    constexpr int kTogether = 2;
    for (int first = Warp() * kTogether; first < S::kQueries; first += S::kThreads / kWarp * kTogether) {
      float4 regs[kTogether][Ceil(kQuads, kWarp)];
      Unroll<kTogether>([&](int q) {
        const int query = first + q;
        const auto* in =
            reinterpret_cast<const float4*>(a_.queries.At(work_.first_row + work_.Token(query), work_.Head(query)));
        Unroll<Ceil(kQuads, kWarp)>([&](int i) {
          regs[q][i] = work_.Has(query) && i * kWarp + Lane() < kQuads ? in[i * kWarp + Lane()] : float4{};
        });
      });
      Unroll<kTogether>([&](int q) {
        Unroll<Ceil(kQuads, kWarp)>([&](int i) {
          const int quad = i * kWarp + Lane();
          if (quad >= kQuads) return;
          *reinterpret_cast<uint2*>(SharedMemory() + Swizzled(first + q, quad / 2, S::kLineBytes) + quad % 2 * 8) = {
              Pack(regs[q][i].x, regs[q][i].y), Pack(regs[q][i].z, regs[q][i].w)};
        });
      });
    }
  }

  // Tokens after the last query's become zeros, since a free slot may hold anything.
  CARAVAN_DEVICE void FetchPage(int page, std::byte* stage) const {
    constexpr int kChunks = S::kKeyDim / 8;
    if (page >= work_.page_end) return;
    const int id = a_.batch.pages[work_.first_page + page];
    const int tokens = work_.first_position + work_.Token(S::kQueries - 1) + 1 - page * kPageTokens;
    Unroll<S::kLatent ? 1 : 2>([&](int values) {
      const CacheVectors vectors(a_.cache, id, work_.cache_head, values);
#pragma unroll
      for (int first = 0; first < kPageTokens; first += S::kThreads / 8) {
        const int token = first + Thread() / 8;
        std::byte* const line = stage + values * S::kVectorsBytes + Swizzled(token, Thread() % 8, S::kLineBytes);
        if (kBfloat || vectors.type == KvType::kF16) {
          const uint4* const source = vectors.As<uint4>() + token * kChunks + Thread() % 8;
          Unroll<kChunks / 8>([&](int i) { CopyAsync(line + 128 * i, source + 8 * i, token < tokens); });
        } else {
#pragma unroll 3
          for (int i = 0; i < kChunks / 8; ++i) {
            *reinterpret_cast<uint4*>(line + 128 * i) =
                token < tokens ? vectors.Halves(token, Thread() % 8 + 8 * i) : uint4{};
          }
        }
      }
    });
    CommitCopies();
  }

  CARAVAN_DEVICE void Score(const std::byte* keys, Scores& scores) const {
#pragma unroll 2
    for (int panel = 0; panel < S::kLineBytes; panel += 128) {
      Unroll<4>([&](int depth) {
        uint32_t queries[S::kTiles][4];
        Unroll<S::kTiles>([&](int tile) {
          LoadMatrices(queries[tile],
                       SharedMemory() + panel + SquareAt(GroupFirstQuery() + 16 * tile, depth, S::kLineBytes));
        });
        Unroll<S::kOwnTokens / 16>([&](int n) {
          uint32_t k[4];
          LoadMatrices(k, keys + panel + SquareAt(WarpInGroup() * S::kOwnTokens + 16 * n, depth, S::kLineBytes));
          Unroll<S::kTiles>([&](int tile) {
            Mma<kBfloat>(scores[tile][2 * n], queries[tile], k[0], k[2]);
            Mma<kBfloat>(scores[tile][2 * n + 1], queries[tile], k[1], k[3]);
          });
        });
      });
    }
  }

  // Reduces a value over the lanes and warps that share each query.
  CARAVAN_DEVICE static void ReduceRows(float (&values)[kRows], auto join) {
    Unroll<kRows>([&](int row) { values[row] = WarpReduce<4>(values[row], join); });
    if constexpr (S::kWarpsPerGroup > 1) {
      auto* const exchange = reinterpret_cast<float(*)[S::kWarpsPerGroup]>(SharedMemory() + S::kExchangeAt);
      if (Lane() % 4 == 0) Unroll<kRows>([&](int row) { exchange[Query(row)][WarpInGroup()] = values[row]; });
      __syncthreads();
      Unroll<kRows>([&](int row) {
        values[row] = exchange[Query(row)][0];
        Unroll<S::kWarpsPerGroup - 1>([&](int i) { values[row] = join(values[row], exchange[Query(row)][i + 1]); });
      });
    }
  }

  // Turns scores into weights. A page that a query cannot see leaves its sums exactly as they were.
  CARAVAN_DEVICE void OnlineSoftmax(int page, Scores& scores) {
    const auto for_each_score = [&](int row, auto visit) {
      Unroll<S::kOwnTokens / 4>([&](int i) { visit(scores[row / 2][i / 2][row % 2 * 2 + i % 2], i / 2 * 8 + i % 2); });
    };
    const float scale = a_.scale * sampling::kLog2E;
    const int first = page * kPageTokens + WarpInGroup() * S::kOwnTokens + Lane() % 4 * 2;
    if ((page + 1) * kPageTokens > positions_[0]) {
      Unroll<kRows>([&](int row) {
        for_each_score(row,
                       [&](float& score, int token) { score = first + token <= positions_[row] ? score : -INFINITY; });
      });
    }
    float next[kRows];
    Unroll<kRows>([&](int row) {
      next[row] = -INFINITY;
      for_each_score(row, [&](float& score, int) { next[row] = fmaxf(next[row], score); });
    });
    ReduceRows(next, Larger());
    Unroll<kRows>([&](int row) {
      next[row] = fmaxf(next[row] * scale, largest_[row]);
      const float shrink = FastExp2(largest_[row] - next[row]);
      largest_[row] = next[row];
      totals_[row] *= shrink;
      for_each_score(row, [&](float& score, int) { totals_[row] += score = FastExp2(fmaf(score, scale, -next[row])); });
      Unroll<S::kOwnColumns / 4>([&](int i) { sums_[row / 2][i / 2][row % 2 * 2 + i % 2] *= shrink; });
    });
  }

  CARAVAN_DEVICE void Accumulate(const std::byte* values, const Scores& weights) {
    constexpr int kWeightLine = 2 * kPageTokens;
    std::byte* const shared = SharedMemory() + S::kWeightsAt;
    const auto pair = [&](int row, int n) {
      return Pack(weights[row / 2][n][row % 2 * 2], weights[row / 2][n][row % 2 * 2 + 1]);
    };
    if constexpr (S::kWarpsPerGroup > 1) {
      Unroll<kRows>([&](int row) {
        Unroll<S::kOwnTokens / 8>([&](int n) {
          const int chunk = WarpInGroup() * (S::kOwnTokens / 8) + n;
          *reinterpret_cast<uint32_t*>(shared + Swizzled(Query(row), chunk, kWeightLine) + Lane() % 4 * 4) =
              pair(row, n);
        });
      });
      __syncthreads();
    }
    Unroll<kPageTokens / 16>([&](int depth) {
      uint32_t p[S::kTiles][4];
      Unroll<S::kTiles>([&](int tile) {
        if constexpr (S::kWarpsPerGroup > 1) {
          LoadMatrices(p[tile], shared + SquareAt(GroupFirstQuery() + 16 * tile, depth, kWeightLine));
        } else {
          Unroll<4>([&](int i) { p[tile][i] = pair(2 * tile + i % 2, 2 * depth + i / 2); });
        }
      });
      Unroll<S::kOwnColumns / 16>([&](int n) {
        uint32_t v[4];
        const int square =
            S::kOwnColumns >= 64
                ? WarpInGroup() * S::kOwnColumns * 2 + n / 4 * 128 + SquareAt(16 * depth, n % 4, S::kLineBytes)
                : SquareAt(16 * depth, WarpInGroup() * (S::kOwnColumns / 16) + n, S::kLineBytes);
        LoadMatricesTransposed(v, values + square);
        Unroll<S::kTiles>([&](int tile) {
          Mma<kBfloat>(sums_[tile][2 * n], p[tile], v[0], v[1]);
          Mma<kBfloat>(sums_[tile][2 * n + 1], p[tile], v[2], v[3]);
        });
      });
    });
  }

  CARAVAN_DEVICE void Finish() {
    ReduceRows(totals_, Plus());
    Unroll<kRows>([&](int row) {
      const int query = Query(row);
      if (!work_.Has(query)) return;
      float* out = a_.out.At(work_.first_row + work_.Token(query), work_.Head(query));
      float scale = 1 / totals_[row];
      if (a_.partials != nullptr) {
        const int64_t split = (int64_t{blockIdx.z} * a_.heads + work_.Head(query)) * a_.splits + blockIdx.x;
        out = a_.partials + split * (S::kValueDim + kPartialExtra);
        scale = 1;
        if (WarpInGroup() == 0 && Lane() % 4 == 0)
          *reinterpret_cast<float4*>(out + S::kValueDim) = {largest_[row], totals_[row]};
      }
      Unroll<S::kOwnColumns / 8>([&](int n) {
        const float* sum = &sums_[row / 2][n][row % 2 * 2];
        reinterpret_cast<float2*>(out + WarpInGroup() * S::kOwnColumns + 8 * n)[Lane() % 4] = {sum[0] * scale,
                                                                                               sum[1] * scale};
      });
    });
  }

  const AttentionArgs& a_;
  const Work& work_;
  int positions_[kRows];
  float largest_[kRows];  // of the scores so far, scaled for powers of two
  float totals_[kRows] = {};
  float sums_[S::kTiles][S::kOwnColumns / 8][4] = {};
};

template <class S, bool kBfloat>
__global__ void __launch_bounds__(S::kThreads) Attend(const __grid_constant__ AttentionArgs a, LaunchMode mode) {
  const AwaitedGridDependency dependency(mode);
  const Work work = FindWork(a, S::kQueries);
  if (work.page_begin < work.page_end) Flash<S, kBfloat>(a, work).Run();
}

template <class S>
FlashKernel Describe(KvType type) {
  return {type == KvType::kBf16 ? Attend<S, true> : Attend<S, false>, S::kQueries, S::kThreads, S::kSharedBytes};
}

template <int kDim>
FlashKernels GroupedQuery(KvType type) {
  return {Describe<Shape<kDim, kDim, 1, 4, 1, 2>>(type), Describe<Shape<kDim, kDim, 4, 1, 2, 2>>(type)};
}

}  // namespace

std::optional<FlashKernels> FindFlashKernels(const CacheView& cache, int value_dim) {
  const auto is = [&](int key, int value, int stored) {
    return cache.key_dim == key && value_dim == value && cache.stored_value_dim == stored;
  };
  if (cache.type == KvType::kF32) return std::nullopt;
  if (is(64, 64, 64)) return GroupedQuery<64>(cache.type);
  if (is(128, 128, 128)) return GroupedQuery<128>(cache.type);
  if (!is(576, 512, 0)) return std::nullopt;
  return FlashKernels{Describe<Shape<576, 512, 1, 4, 1, 1>>(cache.type),
                      Describe<Shape<576, 512, 2, 4, 2, 2>>(cache.type)};
}

}  // namespace caravan::kernels::cuda
