// mock_hub FOLDER HOST [TOKEN]: serves the folder as hf://owner/tiny. Prints the endpoint, and ends with its input.
#include <fmt/core.h>

#include <cstdio>

#include "tests/model/mock_hub.h"

int main(int argc, char** argv) {
  if (argc < 3) {
    fmt::print(stderr, "usage: mock_hub FOLDER HOST [TOKEN]\n");
    return 2;
  }
  caravan::test::MockHub hub(argv[1], argv[2]);
  hub.Set({.token = argc > 3 ? argv[3] : ""});
  fmt::print("{}\n", hub.endpoint());
  std::fflush(stdout);
  while (std::getchar() != EOF) continue;
  return 0;
}
