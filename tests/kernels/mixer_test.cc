// Attention, rotation and the delta rule, against double precision.

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "tests/support/devices.h"
#include "tests/support/status.h"

namespace caravan::test {
namespace {

using namespace kernels;

constexpr std::array<PageId, 4> kPages{4, 1, 5, 2};

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

struct AttentionCase {
  CacheShape shape;
  int heads = 0;
  int tokens = 0;
  std::vector<float> queries = RandomFloats(tokens * heads * shape.key_dim, 1);
  std::vector<float> keys = RandomFloats(tokens * shape.heads * shape.key_dim, 2);
  std::vector<float> values = RandomFloats(tokens * shape.heads * shape.value_dim, 3);
  float scale = 1.5F / std::sqrt(static_cast<float>(shape.key_dim));

  std::vector<double> Expected(size_t token, size_t head) const {
    const size_t kv_head = head / (heads / shape.heads);
    const float* query = &queries[(token * heads + head) * shape.key_dim];
    std::vector<double> out(shape.value_dim);
    double total = 0;
    for (size_t seen = 0; seen <= token; ++seen) {
      const float* key = &keys[(seen * shape.heads + kv_head) * shape.key_dim];
      const float* value = shape.latent ? key : &values[(seen * shape.heads + kv_head) * shape.value_dim];
      const double weight = std::exp(scale * std::inner_product(key, key + shape.key_dim, query, 0.0));
      for (int i = 0; i < shape.value_dim; ++i) out[i] += weight * value[i];
      total += weight;
    }
    for (double& value : out) value /= total;
    return out;
  }
};

class MixerTest : public DeviceTest {
 protected:
  // Calls run(first, count) for each chunk of one sequence.
  void InChunks(int tokens, int chunk, const auto& run, int position = 0) {
    const std::vector<TokenId> ids(tokens);
    std::vector<PageId> pages(kPages.begin(), kPages.end());
    while (std::ssize(pages) * kPageTokens < position + tokens)
      pages.push_back(position > 0 ? 0 : static_cast<PageId>(pages.size()) + 2);
    for (int first = 0; first < tokens; first += chunk) {
      const SequenceRows sequence{1, position + first, std::min(chunk, tokens - first), pages};
      device_->Begin({std::span(ids).first(sequence.count), {&sequence, 1}});
      run(first, sequence.count);
    }
  }

  std::vector<float> Attend(const AttentionCase& c, int chunk, Phase phase) {
    const CacheShape& shape = c.shape;
    const auto cache = Must(device_->NewKvCache(shape, 6 + c.tokens / kPageTokens));
    const Rows queries = Upload(c.queries, c.heads * shape.key_dim, phase);
    const Rows out = Poisoned(c.tokens, c.heads * shape.value_dim, phase);
    const auto attend = [&](Rows q, Rows k, Rows v, Rows o, int step) {
      const int heads = q.width / shape.key_dim;
      InChunks(q.count, step, [&](int first, int count) {
        device_->StoreKv(Heads::Of(k.Slice(first, count), shape.heads), Heads::Of(v.Slice(first, count), shape.heads),
                         *cache);
        device_->Attend(Heads::Of(q.Slice(first, count), heads), *cache, {.scale = c.scale},
                        Heads::Of(o.Slice(first, count), heads));
      });
    };
    // An earlier sequence leaves NaN all over the pages.
    constexpr int kAll = kPages.size() * kPageTokens;
    attend(Poisoned(kAll, shape.heads * shape.key_dim), Poisoned(kAll, shape.heads * shape.key_dim),
           Poisoned(kAll, shape.heads * shape.value_dim), Poisoned(kAll, shape.heads * shape.value_dim), kAll);
    attend(queries, Upload(c.keys, shape.heads * shape.key_dim, phase),
           Upload(c.values, shape.heads * shape.value_dim, phase), out, chunk);
    return Download(out);
  }
};

TEST_P(MixerTest, AttentionMatchesDoublePrecisionAndIgnoresChunking) {
  // The limits follow each cache type's rounding: 2^-24, 2^-11, 2^-8 and 2^-4 of values that reach 4.
  for (const auto& [type, limit] :
       {std::pair{KvType::kF32, 2e-5}, {KvType::kF16, 5e-3}, {KvType::kBf16, 0.04}, {KvType::kFp8, 0.4}}) {
    for (const AttentionCase& c :
         {AttentionCase{{type, 3, 64, 64}, 9, 131}, AttentionCase{{type, 2, 128, 128}, 2, 65},
          AttentionCase{{type, 1, 576, 512, true}, 5, 70}, AttentionCase{{type, 1, 576, 512, true}, 96, 3}}) {
      for (const Phase phase : {Phase::kDecode, Phase::kPrefill}) {
        SCOPED_TRACE(fmt::format("cache type {}, {} heads", static_cast<int>(type), c.heads));
        Restart(1);
        const std::vector<float> out = Attend(c, c.tokens, phase);
        for (size_t token = (c.tokens - 1) % 3; token < static_cast<size_t>(c.tokens); token += 3) {
          const size_t head = token % c.heads;
          const float* actual = &out[(token * c.heads + head) * c.shape.value_dim];
          for (const double value : c.Expected(token, head)) ASSERT_NEAR(*actual++, value, limit) << token;
        }
        Restart(3);
        ASSERT_TRUE(Attend(c, phase == Phase::kDecode ? 1 : 37, phase) == out);
      }
    }
  }
}

TEST_P(MixerTest, ThreadsThatShareALongCacheGiveTheSameBits) {
  for (const AttentionCase& c :
       {AttentionCase{{KvType::kF16, 1, 32, 32}, 2, 1100}, AttentionCase{{KvType::kF16, 1, 64, 32, true}, 3, 1100}}) {
    Restart(1);
    const std::vector<float> out = Attend(c, c.tokens, Phase::kDecode);
    for (const size_t token : {511, 512, 513, 1023, 1099}) {
      const float* actual = &out[(token * c.heads + 1) * c.shape.value_dim];
      for (const double value : c.Expected(token, 1)) ASSERT_NEAR(*actual++, value, 5e-3) << token;
    }
    Restart(3);
    ASSERT_TRUE(Attend(c, 7, Phase::kDecode) == out);
  }
}

// As in real models, whose rotated values are far larger than their latent ones.
TEST_P(MixerTest, ASmallLatentKeepsItsPrecisionBesideALargeRotatedPart) {
  AttentionCase c{{KvType::kF16, 1, 576, 512, true}, 4, 70};
  for (size_t i = 0; i < c.keys.size(); ++i) c.keys[i] *= i % 576 < 512 ? 1.0F / 64 : 16;
  for (size_t i = 0; i < c.queries.size(); ++i) c.queries[i] *= i % 576 < 512 ? 64 : 1.0F / 16;
  const std::vector<float> out = Attend(c, c.tokens, Phase::kPrefill);
  const float* actual = &out[out.size() - 512];
  for (const double value : c.Expected(69, 3)) ASSERT_NEAR(*actual++, value, 5e-3 / 64);
}

TEST_P(MixerTest, RotationIsExactFarIntoTheContext) {
  constexpr int kPosition = 262000;
  const std::array<Rope, 2> ropes{Rope{{1.0, 0.37}, true, 1.25F}, Rope{{0.9, 0.21}, false, 1.25F}};
  const std::array tables{Must(device_->PlaceRope(ropes[0])), Must(device_->PlaceRope(ropes[1]))};
  const std::vector<float> in = RandomFloats(2 * 32, 1);
  const Rows rows = Upload(in, 64);
  const std::array outs{Poisoned(1, 64), Poisoned(1, 64)};

  // One step uses both tables, and an earlier step's angles must not be used again.
  const auto rotate_by_both = [&](int, int) {
    for (const int i : {0, 1}) device_->Rotate(Heads::Of(rows, 2), *tables[i], Heads::Of(outs[i], 2));
  };
  for (const int position : {7, kPosition}) InChunks(1, 1, rotate_by_both, position);

  for (const int i : {0, 1}) {
    const Rope& rope = ropes[i];
    const bool adjacent = rope.adjacent;
    std::vector<float> expected = in;
    for (const int head : {0, 32}) {
      for (const int pair : {0, 1}) {
        const int x = head + (adjacent ? 2 * pair : pair);
        const int y = x + (adjacent ? 1 : 2);
        const double angle = kPosition * rope.frequencies[pair];
        expected[x] = static_cast<float>(1.25 * (in[x] * std::cos(angle) - in[y] * std::sin(angle)));
        expected[y] = static_cast<float>(1.25 * (in[x] * std::sin(angle) + in[y] * std::cos(angle)));
      }
    }
    EXPECT_THAT(Download(outs[i]), testing::Pointwise(testing::FloatNear(1e-5), expected));
  }
}

struct DeltaCase {
  static constexpr int kHeads = 2, kDim = 128, kTaps = 4, kTokens = 21, kChannels = kHeads * kDim;
  static constexpr float kFloor = -5;

  std::array<std::vector<float>, 3> qkv{RandomFloats(kTokens * kChannels, 1), RandomFloats(kTokens* kChannels, 2),
                                        RandomFloats(kTokens* kChannels, 3)};
  std::vector<float> decay = RandomFloats(kTokens * kChannels, 4);
  std::vector<float> beta = RandomFloats(kTokens * kHeads, 5);
  std::vector<float> conv = RandomFloats(3 * kTaps * kChannels, 6);
  std::vector<float> bias = RandomFloats(kChannels, 7);
  std::vector<float> rates{0.5F, 3.0F};

  std::vector<double> Convolved(int which, int token, int head, double length = 0) const {
    std::vector<double> out(kDim);
    for (int channel = head * kDim; double& y : out) {
      for (int tap = std::max(0, kTaps - 1 - token); tap < kTaps; ++tap) {
        y += double{conv[(which * kTaps + tap) * kChannels + channel]} *
             qkv[which][(token - kTaps + 1 + tap) * kChannels + channel];
      }
      y *= Sigmoid(y);
      ++channel;
    }
    const double norm = std::sqrt(std::inner_product(out.begin(), out.end(), out.begin(), 1e-6));
    for (double& y : out) y *= length == 0 ? 1 : length / norm;
    return out;
  }

  std::vector<float> Expected() const {
    std::vector<float> out(size_t{kTokens} * kChannels);
    for (int head = 0; head < kHeads; ++head) {
      std::vector<std::vector<double>> columns(kDim, std::vector<double>(kDim));
      for (int t = 0; t < kTokens; ++t) {
        const auto q = Convolved(0, t, head, 1 / std::sqrt(kDim));
        const auto k = Convolved(1, t, head, 1);
        const auto v = Convolved(2, t, head);
        const int first = t * kChannels + head * kDim;
        for (int j = 0; std::vector<double> & s : columns) {
          for (int i = 0; i < kDim; ++i)
            s[i] *= std::exp(kFloor * Sigmoid(rates[head] * (decay[first + i] + bias[head * kDim + i])));
          const double u =
              Sigmoid(beta[t * kHeads + head]) * (v[j] - std::inner_product(k.begin(), k.end(), s.begin(), 0.0));
          for (int i = 0; i < kDim; ++i) s[i] += k[i] * u;
          out[first + j++] = static_cast<float>(std::inner_product(q.begin(), q.end(), s.begin(), 0.0));
        }
      }
    }
    return out;
  }
};

TEST_P(MixerTest, TheDeltaRuleMatchesDoublePrecisionAndStartsAfreshAtPositionZero) {
  const DeltaCase c;
  constexpr int kChannels = DeltaCase::kChannels;
  const auto state = Must(device_->NewDeltaState({DeltaCase::kHeads, DeltaCase::kDim, DeltaCase::kTaps}, 2));
  const auto vector = [&](const std::vector<float>& values) {
    return Upload(values, static_cast<int>(values.size())).data;
  };
  const float* conv = vector(c.conv);
  const DecayWeights decay{vector(c.bias), vector(c.rates), DeltaCase::kFloor};
  const DeltaInputs in{Upload(c.qkv[0], kChannels), Upload(c.qkv[1], kChannels), Upload(c.qkv[2], kChannels),
                       Upload(c.decay, kChannels), Upload(c.beta, DeltaCase::kHeads)};
  device_->Decay(decay, Heads::Of(in.decay, DeltaCase::kHeads));
  const auto run = [&](int chunk) {
    const Rows out = Poisoned(DeltaCase::kTokens, kChannels);
    InChunks(DeltaCase::kTokens, chunk, [&](int first, int count) {
      const auto part = [&](Rows rows) { return rows.Slice(first, count); };
      device_->Delta({part(in.query), part(in.key), part(in.value), part(in.decay), part(in.beta)}, conv, *state,
                     part(out));
    });
    return Download(out);
  };
  const std::vector<float> whole = run(DeltaCase::kTokens);
  EXPECT_THAT(whole, testing::Pointwise(testing::FloatNear(1e-6), c.Expected()));
  EXPECT_TRUE(run(2) == whole);
}

INSTANTIATE_FOR_ALL_DEVICES(MixerTest);

}  // namespace
}  // namespace caravan::test
