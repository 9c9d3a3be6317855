// The CUDA device against the CPU's, at the sizes where it changes kernels. The tests of all devices cover the rest.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "kernels/cpu/device.h"
#include "kernels/cuda/device.h"
#include "tests/kernels/cuda_side.h"

namespace caravan::test {
namespace {

using namespace kernels;

// Halves round weights and inputs by 2^-11 each, and Q2_K's offsets by a few times that.
constexpr double kHalfError = 2e-3;

class ListedExperts : public ExpertSource {
 public:
  explicit ListedExperts(const std::vector<RandomMatrix>& matrices) : matrices_(matrices) {}

  int count() const override { return static_cast<int>(matrices_.size() / 3); }

  Status Visit(std::span<const int> wanted, const Visitor& visit) override {
    std::vector<Expert> experts;
    for (const int index : wanted) {
      const RandomMatrix* three = &matrices_[3 * static_cast<size_t>(index)];
      experts.push_back({index, three[0].matrix(), three[1].matrix(), three[2].matrix()});
    }
    visit(experts);
    return OkStatus();
  }

 private:
  const std::vector<RandomMatrix>& matrices_;
};

class CudaTest : public testing::Test {
 protected:
  void SetUp() override {
    auto device = MakeCudaDevice({});
    if (!device.ok()) GTEST_SKIP() << device.status();
    gpu_.device = *std::move(device);
  }

  // run(side, first, count, phase) computes some of the same `rows` rows. All of them must be near the CPU's, and any
  // part of them must have the same bits as in the whole.
  void ExpectNearAndInvariant(Side& gpu, int rows, const auto& run, double decode_error, double prefill_error) {
    const Floats expected = run(cpu_, 0, rows, Phase::kPrefill);
    const size_t width = expected.size() / rows;
    for (const Phase phase : {Phase::kDecode, Phase::kPrefill}) {
      SCOPED_TRACE(phase == Phase::kDecode ? "decode" : "prefill");
      const Floats whole = run(gpu, 0, rows, phase);
      EXPECT_LT(Distance(whole, expected, width), phase == Phase::kDecode ? decode_error : prefill_error);
      for (const auto& [first, count] : {std::pair{rows - 1, 1}, {3, 5}, {1, 20}, {7, 50}}) {
        const Floats part = run(gpu, first, count, phase);
        EXPECT_TRUE(std::equal(part.begin(), part.end(), &whole[first * width])) << count << " rows";
      }
    }
  }

  static Rows Part(Side& side, const Floats& values, int width, int first, int count, Phase phase) {
    const auto begin = values.begin() + int64_t{first} * width;
    return side.Put({begin, begin + int64_t{count} * width}, width, phase == Phase::kDecode ? count : 0);
  }

  Side cpu_{Must(MakeCpuDevice(2)), Precision::kFloat};
  Side gpu_{nullptr, Precision::kFast};
};

TEST_F(CudaTest, EveryFormatMultipliesLongRows) {
  constexpr int kTokens = 70;
  for (const Format& format : AllFormats()) {
    SCOPED_TRACE(format.name);
    const int cols = format.block_values > 32 ? 4864 : 2336;
    const RandomMatrix weights(format, 41, cols, 1);
    const Floats values = RandomFloats(kTokens * cols, 2);
    const auto run = [&](Side& side, int first, int count, Phase phase) {
      const Rows in = Part(side, values, cols, first, count, phase);
      const Rows out = side.Like(in, 41);
      side.device->Project(in, {{side.Place(weights), out}});
      return side.Get(out);
    };
    ExpectNearAndInvariant(gpu_, kTokens, run, kHalfError, kHalfError);
  }
}

TEST_F(CudaTest, NormsFeedSharedGatedAndAddedProducts) {
  constexpr int kTokens = 140, kHidden = 1024, kInner = 288;
  const Floats values = RandomFloats(kTokens * kHidden, 1);
  for (const int groups : {1, 4}) {
    const Format& format = *FindFormat(groups == 1 ? "Q6_K" : "Q8_0");
    const RandomMatrix gate(format, kInner, kHidden, 2), up(format, kInner, kHidden, 3), third(format, 7, kHidden, 4);
    const RandomMatrix down(*FindFormat("Q4_0"), kHidden, kInner, 5);
    const auto run = [&](Side& side, int first, int count, Phase phase) {
      const Rows sum = Part(side, values, kHidden, first, count, phase);
      const Rows normed = side.Like(sum, kHidden);
      const Rows inner = side.Like(sum, kInner);
      const Rows out = side.Like(sum, 2 * kInner + 7 + kHidden);
      const float* gain = side.Random(1, kHidden, 6).data;
      const std::array weights{&side.Place(gate), &side.Place(up), &side.Place(third), &side.Place(down)};
      side.device->RmsNorm(Heads::Of(sum, groups), gain, kHidden / groups, 1e-5F, Heads::Of(normed, groups));
      side.device->Project(normed, {{*weights[0], out.Columns(0, kInner)},
                                    {*weights[2], out.Columns(kInner, 7)},
                                    {*weights[1], out.Columns(kInner + 7, kInner)}});
      side.device->ProjectGated(normed, *weights[0], *weights[1], {Activation::Kind::kSitu, 40, 25}, inner);
      side.device->ProjectAdd(inner, {*weights[3], sum});
      side.device->Copy(sum, out.Columns(2 * kInner + 7, kHidden));
      return side.Get(out);
    };
    ExpectNearAndInvariant(gpu_, kTokens, run, 2 * kHalfError, 2 * kHalfError);
  }
}

TEST_F(CudaTest, EachHeadHasItsOwnMatrix) {
  constexpr int kTokens = 67, kHeads = 3, kRows = 150, kCols = 96, kWidth = kHeads * (kCols + 32);
  const RandomMatrix all(*FindFormat("MXFP8_TILED"), kHeads * kRows, kCols, 1);
  std::vector<Matrix> heads(kHeads, all.matrix());
  for (int row = 0; Matrix & head : heads) {
    head = {head.format, kRows, kCols, head.values + row * head.RowBytes(), head.scales, row};
    row += kRows;
  }
  const Floats values = RandomFloats(kTokens * kWidth, 2);
  const auto run = [&](Side& side, int first, int count, Phase phase) {
    const Rows in = Part(side, values, kWidth, first, count, phase);
    const Rows out = side.Like(in, kHeads * kRows);
    side.device->ProjectHeads(Heads::Of(in, kHeads).Columns(32, kCols),
                              side.Keep(side.device->Place(heads, side.precision)), Heads::Of(out, kHeads));
    return side.Get(out);
  };
  ExpectNearAndInvariant(gpu_, kTokens, run, kHalfError, kHalfError);
}

TEST_F(CudaTest, ExpertsAgreeOnTheGpuAndInRam) {
  constexpr int kTokens = 260, kExperts = 19, kHidden = 512, kInner = 256;
  const Floats values = RandomFloats(kTokens * kHidden, 1);
  const Floats scores = RandomFloats(kTokens * kExperts, 2);
  Side hybrid{Must(MakeCudaDevice({.threads = 2})), Precision::kFast, /*hybrid=*/true};
  for (const bool alike : {true, false}) {
    std::vector<RandomMatrix> matrices;
    for (int expert = 0; expert < kExperts; ++expert) {
      matrices.emplace_back(*FindFormat("Q2_K"), kInner, kHidden, expert);
      matrices.emplace_back(*FindFormat(alike ? "Q2_K" : "INT4_PACKED"), kInner, kHidden, 100 + expert);
      matrices.emplace_back(*FindFormat("Q3_K"), kHidden, kInner, 200 + expert);
    }
    const Routing routing{kExperts, alike ? 4 : 2, alike ? Routing::Score::kSigmoid : Routing::Score::kSoftmax, alike};
    const auto run = [&](Side& side, int first, int count, Phase phase) {
      const Rows out = Part(side, values, kHidden, first, count, phase);
      const ExpertChoices choices{side.Like(out, routing.top_k), side.Like(out, routing.top_k)};
      side.device->Route(Part(side, scores, kExperts, first, count, phase),
                         alike ? side.Random(1, kExperts, 3).data : nullptr, routing, choices);
      Experts& experts = side.Keep(side.device->PlaceExperts(std::make_unique<ListedExperts>(matrices),
                                                             {side.precision, 0, kExperts, side.hybrid}));
      side.device->AddExperts(Part(side, values, kHidden, first, count, phase), choices, experts, {}, out);
      return side.Get(out);
    };
    ExpectNearAndInvariant(gpu_, kTokens, run, 2 * kHalfError, 2 * kHalfError);
    ExpectNearAndInvariant(hybrid, kTokens, run, 0.06, 2 * kHalfError);  // the CPU's inputs are int8
  }
}

// The first sequence is long enough that its pages are split unevenly.
TEST_F(CudaTest, AttentionServesSeveralSequencesInBothPhases) {
  for (const auto& [cache_shape, query_heads] :
       {std::pair{CacheShape{KvType::kF16, 8, 128, 128}, 24}, {{KvType::kF16, 1, 576, 512, true}, 20}}) {
    const CacheShape shape = cache_shape;
    const int heads = query_heads;
    const int depth = shape.latent ? 200 : 2120;
    std::vector<PageId> pages(40);
    std::iota(pages.rbegin(), pages.rend(), 0);
    const auto run = [&](Side& side) {
      KvCache& cache = side.Keep(side.device->NewKvCache(shape, 40));
      const auto attend = [&](const std::vector<SequenceRows>& sequences, int decode_count, int queries) {
        const std::vector<TokenId> tokens(
            std::accumulate(sequences.begin(), sequences.end(), 0, [](int n, const auto& s) { return n + s.count; }));
        const auto random = [&](int count, int dim, int seed) {
          return Heads::Of(side.Random(static_cast<int>(tokens.size()), count * dim, seed + decode_count, decode_count),
                           count);
        };
        const Heads in = random(queries, shape.key_dim, 10);
        const Rows out = side.Like(in.first, queries * shape.value_dim);
        side.device->Begin({tokens, sequences});
        side.device->StoreKv(random(shape.heads, shape.key_dim, 20), random(shape.heads, shape.value_dim, 30), cache);
        side.device->Attend(in, cache, {.scale = 0.1F}, Heads::Of(out, queries));
        return side.Get(out);
      };
      const std::span<const PageId> all = pages;
      attend({{0, 0, depth, all.first(34)}, {1, 0, 63, all.subspan(34, 2)}, {2, 0, 30, all.subspan(36, 2)}}, 0,
             shape.heads);
      return attend({{0, depth, 1, all.first(34)},
                     {1, 63, 2, all.subspan(34, 2)},
                     {2, 30, 45, all.subspan(36, 2)},
                     {3, 0, 3, all.last(1)}},
                    3, heads);
    };
    EXPECT_LT(Distance(run(gpu_), run(cpu_), shape.value_dim), kHalfError);
  }
}

TEST_F(CudaTest, RepeatedStepsSeeNewInputs) {
  const RandomMatrix table(*FindFormat("Q5_K"), 9, 256, 1);
  const Weights& placed = gpu_.Keep(gpu_.device->PlaceTable(table.matrix()));
  const Rows embedded = gpu_.Random(2, 256, 1);
  const Rows out = gpu_.Random(1, 256, 2);
  const std::array<PageId, 1> pages{};
  for (int step = 0; step < 8; ++step) {
    const std::array tokens{step, 8 - step};
    const SequenceRows sequence{0, 0, 2, pages};
    gpu_.device->Begin({tokens, {&sequence, 1}});
    gpu_.device->Embed(placed, embedded);
    gpu_.device->Gather(embedded, std::array{step % 2}, out);
    EXPECT_EQ(gpu_.Get(out), table.Row(tokens[step % 2]));
  }
}

TEST_F(CudaTest, DrawsTheSameTokensAsTheCpu) {
  const std::vector<SamplingParams> settings = {
      {},
      {.temperature = 0, .top_logprobs = 3},
      {.temperature = 0.6F, .top_p = 0.9F},
      {.temperature = 2, .top_k = 40, .top_logprobs = 20},
      {.temperature = 1.5F, .top_k = 900, .top_p = 0.8F, .min_p = 0.02F},
      {.top_p = 0},
      {.repetition_penalty = 1.5F,
       .presence_penalty = 1,
       .frequency_penalty = 0.2F,
       .logit_bias = {{7, 9}, {2, 12}, {7, 4}},
       .top_logprobs = 0},
      {.logit_bias = {{1 << 20, 1}}},
  };
  const std::vector<SeenToken> seen = {{2, 0}, {7, 3}};
  constexpr int kRows = 26;
  for (const int vocabulary : {13, 20011, 163840}) {
    Floats logits = RandomFloats(kRows * vocabulary, vocabulary);
    for (size_t i = 0; i < logits.size(); ++i)
      logits[i] = i < logits.size() / 2 ? 2 * logits[i] : std::round(8 * logits[i]) / 4;
    logits.back() = INFINITY;
    std::vector<Draw> draws;
    for (int row = 0; row < kRows; ++row) draws.push_back({&settings[row % settings.size()], seen, row});
    draws[8].target = 11;
    TokenMask mask{std::vector<uint32_t>(TokenMask::WordsFor(vocabulary))};
    for (TokenId token = 3; token < vocabulary; token += 5) mask.Add(token);
    for (int row = 16; row < 24; ++row) draws[row].allowed = &mask;
    const auto actual = Must(gpu_.device->Sample(gpu_.Put(logits, vocabulary), draws));
    const auto expected = Must(cpu_.device->Sample(cpu_.Put(logits, vocabulary), draws));
    for (int row = 0; row < kRows; ++row) {
      SCOPED_TRACE(fmt::format("row {} of {} tokens", row, vocabulary));
      ASSERT_EQ(actual[row].status(), expected[row].status());
      if (!actual[row].ok()) continue;
      EXPECT_EQ(actual[row]->token, expected[row]->token);
      EXPECT_NEAR(actual[row]->logprob, expected[row]->logprob, 2e-6);
      ASSERT_EQ(actual[row]->top.size(), expected[row]->top.size());
      for (size_t i = 0; const TokenLogprob& top : expected[row]->top) {
        EXPECT_THAT(actual[row]->top[i++], testing::FieldsAre(top.token, testing::FloatNear(top.logprob, 2e-6F)));
      }
    }
  }
}

// Thirty likely tokens lie all over a vocabulary of three parts. The others are counted as one.
TEST_F(CudaTest, FrequenciesFollowTheDistribution) {
  constexpr int kVocabulary = 9001, kLikely = 30, kRows = 50, kDraws = kEmulated ? 300 : 200000;
  Floats logits(kVocabulary, -9);
  for (int rank = 0; rank < kLikely; ++rank) logits[rank * 307] = -0.1F * static_cast<float>(rank);
  const Rows row = gpu_.Put(logits, kVocabulary);

  // Each setting, and how many of the likely tokens it keeps. The first 12 have 73% of the mass at temperature 0.9.
  for (const auto& [params, kept] : {std::pair{SamplingParams{.seed = 1}, kLikely + 1},
                                     {{.temperature = 2, .top_k = 7}, 7},
                                     {{.temperature = 0.9F, .top_p = 0.72F}, 12},
                                     {{.min_p = 0.23F}, 15}}) {
    std::vector<double> expected(kept);
    for (int rank = 0; rank < kept; ++rank) {
      expected[rank] = rank < kLikely ? std::exp(-0.1 * rank / params.temperature)
                                      : (kVocabulary - kLikely) * std::exp(-9 / params.temperature);
    }
    std::vector<int> counts(kLikely + 1);
    for (int first = 0; first < kDraws; first += kRows) {
      std::vector<Draw> draws(kRows, {&params});
      for (int position = first; Draw & draw : draws) draw.position = position++;
      for (const auto& drawn : Must(gpu_.device->Sample({row.data, kRows, kVocabulary, 0}, draws)))
        ++counts[Must(drawn).token % 307 == 0 ? drawn->token / 307 : kLikely];
    }
    const double scale = kDraws / std::reduce(expected.begin(), expected.end());
    double chi_square = 0;
    for (int rank = 0; rank < kept; ++rank)
      chi_square += std::pow(counts[rank] - scale * expected[rank], 2) / (scale * expected[rank]);
    EXPECT_EQ(std::reduce(counts.begin(), counts.begin() + kept), kDraws);
    EXPECT_LT(chi_square, kept - 1 + 5 * std::sqrt(2.0 * (kept - 1)));
  }
}

// Blackwell multiplies these prefill rows with cuBLASLt.
TEST_F(CudaTest, Mxfp8ServesEveryEndingOnRaggedShapes) {
  constexpr int kTokens = 600, kHidden = 160, kInner = 224;
  const Floats values = RandomFloats(kTokens * kHidden, 1);
  const RandomMatrix gate(*FindFormat("MXFP8"), kInner, kHidden, 2), up(*FindFormat("MXFP8"), kInner, kHidden, 3);
  const RandomMatrix down(*FindFormat("MXFP8_TILED"), kHidden - 3, kInner, 4);
  const auto run = [&](Side& side, int first, int count, Phase phase) {
    const Rows sum = Part(side, values, kHidden, first, count, phase);
    const Rows inner = side.Like(sum, kInner);
    side.device->ProjectGated(sum, side.Place(gate), side.Place(up), {}, inner);
    side.device->ProjectAdd(inner, {side.Place(down), sum.Columns(1, kHidden - 3)});
    return side.Get(sum);
  };
  ExpectNearAndInvariant(gpu_, kTokens, run, 2 * kHalfError, 2 * kHalfError);
}

TEST_F(CudaTest, ALoopEmbedsEveryFormatAsTheCpuDoes) {
  constexpr int kSide = 256;
  Side looping{Must(MakeCudaDevice({.loops = true})), Precision::kFast};
  for (const Format& format : AllFormats()) {
    SCOPED_TRACE(format.name);
    const RandomMatrix table(format, kSide, kSide, 1);
    const Weights& placed = looping.Keep(looping.device->PlaceTable(table.matrix()));
    const Rows row = looping.Random(1, kSide, 1, 1);
    std::vector<TokenId> tokens{kSide - 1};
    const auto take = [&](std::span<const StatusOr<ScoredToken>> draws) {
      for (const auto& draw : draws) tokens.push_back(Must(draw).token);
      return true;
    };
    const auto forward = [&] { return looping.device->Embed(placed, row), row; };
    const SamplingParams params{.temperature = 50};
    const std::array<PageId, 1> pages{};
    const SequenceRows sequence{0, 0, 1, pages};
    ASSERT_TRUE(Must(looping.device->Loop({tokens[0], sequence, {&params}, 3, {}, forward, take})));
    ASSERT_EQ(tokens.size(), 4);
    EXPECT_EQ(looping.Get(row), table.Row(tokens[2]));

    looping.device->Begin({std::span(tokens).first(1), {&sequence, 1}});
    EXPECT_EQ(looping.Get(forward()), table.Row(tokens[0]));
  }
}

TEST_F(CudaTest, StaysWithinItsBudget) {
  Side small{Must(MakeCudaDevice({.bytes = 5 << 20})), Precision::kFast};
  EXPECT_THAT(small.device->Allocate(2 << 20), FailsWith("`gpu_memory`"));
  const Rows logits = small.Random(1, 1 << 20, 1);
  const SamplingParams biased{.logit_bias = {{1, 1}}};
  const Draw draw{&biased};
  EXPECT_THAT(small.device->Sample(logits, {&draw, 1}), FailsWith("`gpu_memory`"));
  EXPECT_EQ(small.Get(logits), RandomFloats(1 << 20, 1));
}

TEST(Cuda, AGpuThatOpensPassesItsProbe) {
  const Status opened = MakeCudaDevice({}).status();
  EXPECT_EQ(ProbeGpus().status(), opened);
}

TEST(Cuda, AGpuThatIsNotThereIsAnError) { EXPECT_FALSE(MakeCudaDevice({.index = 1000}).ok()); }

}  // namespace
}  // namespace caravan::test
