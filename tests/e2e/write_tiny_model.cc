// write_tiny_model FOLDER [LAYERS PARTS [CONTEXT]]: gives the Python tests a checkpoint, and prints its path.

#include <cstdio>
#include <string>

#include "tests/support/tiny_model.h"

int main(int argc, char** argv) {
  if (argc < 2 || argc == 3 || argc > 5) return 2;
  caravan::test::TinyModel model;
  if (argc >= 4) model = {.layers = std::stoi(argv[2]), .parts = std::stoi(argv[3])};
  if (argc == 5) model.context = std::stoi(argv[4]);
  std::puts(caravan::test::WriteTinyModel(argv[1], model).c_str());
  return 0;
}
