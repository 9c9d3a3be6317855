#include "tests/support/family_reference.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <numeric>

#include "tests/support/files.h"

namespace caravan::test {
namespace {

std::filesystem::path FamiliesFolder() { return SourcePath("tests/worker/families"); }

// The same values as `uniform` in make_references.py.
std::vector<float> Uniform(const std::string& name, int64_t count) {
  uint64_t state = 0xCBF29CE484222325;
  for (const char byte : name) state = (state ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  std::vector<float> values(count);
  for (float& value : values) {
    uint64_t z = state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    value = static_cast<float>((z ^ z >> 31) >> 40) / (1 << 23) - 1;
  }
  return values;
}

TensorData MakeTensor(const std::string& name, const std::vector<int64_t>& shape, float middle, float half_width) {
  std::vector<float> values = Uniform(name, std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  for (float& value : values) value = middle + half_width * value;
  return {name, "F32", shape, std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float))};
}

}  // namespace

std::vector<std::string> FamilyNames() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(FamiliesFolder())) {
    if (entry.path().extension() == ".json") names.push_back(entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

FamilyReference LoadFamily(const std::string& name) {
  const auto json = nlohmann::json::parse(ReadFile(FamiliesFolder() / (name + ".json")));
  FamilyReference family{.tokens = json["tokens"],
                         .best_tokens = json["best_tokens"],
                         .best_logprobs = json["best_logprobs"],
                         .last_logprobs = json["last_logprobs"]};
  for (const auto& [key, value] : json["config"].items()) family.checkpoint.config[key] = value.dump();
  for (const auto& tensor : json["tensors"]) {
    family.checkpoint.tensors.push_back(MakeTensor(tensor[0], tensor[1], tensor[2], tensor[3]));
  }
  return family;
}

}  // namespace caravan::test
