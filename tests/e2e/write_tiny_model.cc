// write_tiny_model FOLDER: gives the Python tests a checkpoint, and prints its path.

#include <cstdio>

#include "tests/support/tiny_model.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::puts(caravan::test::WriteTinyModel(argv[1]).c_str());
  return 0;
}
