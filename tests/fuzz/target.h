// What a fuzz target defines. libfuzzer.cc searches from its seeds, and replay.cc runs them as a test.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace caravan::test {

// Inputs that are sound, and so go as deep as real ones do.
std::vector<std::string> FuzzSeeds();

// Gives any bytes to the code under test, and returns whether it accepted them. A GoogleTest expectation that fails
// ends the program.
bool Fuzz(std::string_view input);

}  // namespace caravan::test
