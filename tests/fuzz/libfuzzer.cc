// Hands a fuzz target to libFuzzer. A folder as the first argument is the corpus, and gets the seeds.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdint>

#include "tests/fuzz/target.h"
#include "tests/support/files.h"

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  GTEST_FLAG_SET(throw_on_failure, true);
  const std::filesystem::path corpus = *argc > 1 ? (*argv)[1] : "";
  if (!std::filesystem::is_directory(corpus)) return 0;
  for (int index = 0; const std::string& seed : caravan::test::FuzzSeeds()) {
    caravan::test::WriteFile(corpus / fmt::format("seed-{}", index++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  caravan::test::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
