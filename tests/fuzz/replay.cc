// Runs a fuzz target without libFuzzer: on the files that are named, or else on its seeds, whole and damaged.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <span>

#include "tests/fuzz/target.h"
#include "tests/support/files.h"

int main(int argc, char** argv) {
  using caravan::test::Fuzz;
  GTEST_FLAG_SET(throw_on_failure, true);
  for (const char* file : std::span(argv + 1, argc - 1)) {
    fmt::print("{} is {}\n", file, Fuzz(caravan::test::ReadFile(file)) ? "accepted" : "refused");
  }
  if (argc > 1) return 0;

  std::mt19937 random(1);
  for (int index = 0; std::string & seed : caravan::test::FuzzSeeds()) {
    EXPECT_TRUE(Fuzz(seed)) << "seed " << index << " is refused, so it reaches little of the code";
    Fuzz(seed.substr(0, random() % seed.size()));
    seed[random() % seed.size()] ^= static_cast<char>(1 << random() % 8);
    Fuzz(seed);
    ++index;
  }
}
