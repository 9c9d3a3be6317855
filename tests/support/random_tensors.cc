#include "tests/support/random_tensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/format.h"

namespace caravan::test {
namespace {

using namespace kernels;

// SplitMix64: the same on every standard library, and quick in an unoptimized build.
class Random {
 public:
  Random(uint64_t seed, std::string_view name) : state_(seed) {
    for (const char letter : name) state_ = Next() + letter;
  }

  uint64_t Next() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  // Uniform, with mean 0 and variance 1.
  float Centred() { return static_cast<float>(static_cast<int32_t>(Next())) * (1.7320508F / 0x1p31F); }

 private:
  uint64_t state_;
};

// Rounds toward zero. `value` is within the range of F16.
void PutHalf(char* at, float value) {
  const float size = std::fabs(value);
  const uint32_t magnitude =
      size < 0x1p-14F ? static_cast<uint32_t>(size * 0x1p24F) : (std::bit_cast<uint32_t>(size) >> 13) - (112 << 10);
  const auto half = static_cast<uint16_t>(magnitude | (value < 0 ? 0x8000 : 0));
  std::memcpy(at, &half, 2);
}

// Where a format keeps the two F16 factors that turn random bits into centred values.
struct BlockRecipe {
  std::string_view format;
  int scale_at;
  float spread;  // of the values when the scale is 1
  int minimum_at = -1;
  float centre = 0;
};

constexpr BlockRecipe kRecipes[] = {
    {"Q4_0", 0, 4.6F},
    {"Q4_1", 0, 4.6F, 2, -7.5F},
    {"Q5_0", 0, 9.2F},
    {"Q5_1", 0, 9.2F, 2, -15.5F},
    {"Q8_0", 0, 74},
    {"Q2_K", 80, 10, 82, 1.5F},
    {"Q3_K", 108, 43},
    {"Q4_K", 0, 169, 2, 7.5F},
    {"Q5_K", 0, 338, 2, 15.5F},
    {"Q6_K", 208, 1369},
};

// Makes each sub-block's minimum equal to its scale, so that one factor centres them all.
void TieMinimums(std::string_view format, char* block) {
  const auto repeat_nibble = [](char byte) { return static_cast<char>((byte & 15) * 17); };
  if (format == "Q2_K") std::transform(block, block + 16, block, repeat_nibble);
  if (format == "Q4_K" || format == "Q5_K") {
    std::copy_n(block + 4, 4, block + 8);
    std::transform(block + 12, block + 16, block + 12, repeat_nibble);
  }
}

void FillBlocks(const Format& format, float deviation, Random& random, std::string& bytes) {
  const auto* recipe = std::ranges::find(kRecipes, format.name, &BlockRecipe::format);
  CARAVAN_CHECK(recipe != std::end(kRecipes));
  char* const end = bytes.data() + bytes.size();
  for (char* at = bytes.data(); at != end; ++at) *at = static_cast<char>(random.Next());
  for (char* block = bytes.data(); block != end; block += format.block_bytes) {
    const float sign = random.Next() % 2 == 0 || recipe->minimum_at >= 0 ? 1 : -1;
    const float scale = sign * deviation / recipe->spread * (1 + random.Centred() / 8);
    PutHalf(block + recipe->scale_at, scale);
    if (recipe->minimum_at >= 0) PutHalf(block + recipe->minimum_at, scale * recipe->centre);
    TieMinimums(format.name, block);
  }
}

void FillFloats(const Format& format, Distribution distribution, Random& random, std::string& bytes) {
  const bool half = format.name == "F16";
  const int width = format.block_bytes;
  for (char *at = bytes.data(), *end = at + bytes.size(); at != end; at += width) {
    const float value = distribution.mean + distribution.deviation * random.Centred();
    if (half) {
      PutHalf(at, value);
    } else {
      std::memcpy(at, reinterpret_cast<const char*>(&value) + sizeof value - width, width);
    }
  }
}

}  // namespace

TensorData RandomTensor(std::string name, std::string_view format, std::vector<int64_t> shape,
                        Distribution distribution, uint64_t seed) {
  const Format* found = FindFormat(format);
  CARAVAN_CHECK(found != nullptr && shape.back() % found->block_values == 0);
  std::string bytes(found->RowBytes(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies())), 0);
  Random random(seed, name);
  if (found->block_values == 1) {
    FillFloats(*found, distribution, random, bytes);
  } else {
    FillBlocks(*found, distribution.deviation, random, bytes);
  }
  return {std::move(name), std::string(format), std::move(shape), std::move(bytes)};
}

}  // namespace caravan::test
