// A safetensors checkpoint, as far as a described model. Zero bytes divide an input into config.json, the index if
// there is one, a header without its length, and the first bytes of the tensors.

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "model/files/header_writer.h"
#include "tests/fuzz/checkpoint.h"
#include "tests/fuzz/target.h"

namespace caravan::test {
namespace {

using namespace model;

std::string Input(const SafetensorsContents& contents, std::string_view index = {}) {
  std::vector<std::string> settings;
  for (const auto& [key, value] : contents.config) settings.push_back(fmt::format(R"("{}":{})", key, value));
  const std::string header = SafetensorsHeader(Placed(contents.tensors, 1), contents.metadata);
  return fmt::format("{{{1}}}{0}{2}{0}{3}{0}{4}", '\0', fmt::join(settings, ","), index,
                     header.substr(sizeof(uint64_t)), contents.tensors[0].bytes.substr(0, 32));
}

TensorData Head(const std::string& suffix, const std::string& type, int value_bytes, int rows, int cols) {
  return {"lm_head." + suffix, type, {rows, cols}, std::string(static_cast<size_t>(rows) * cols * value_bytes, 0)};
}

}  // namespace

std::vector<std::string> FuzzSeeds() {
  std::vector<std::string> seeds;
  for (const TinyModel& model : SeedModels()) seeds.push_back(Input(TinySafetensors(model)));

  const SafetensorsContents llama = TinySafetensors(SeedModels()[0]);
  seeds.push_back(Input(llama, R"({"weight_map":{"lm_head.weight":"model.safetensors","vision_tower.a":"b"}})"));
  const auto with_head = [&](const std::vector<TensorData>& tensors, const std::string& metadata = "") {
    SafetensorsContents contents = {llama.config, tensors, metadata};
    contents.tensors.insert(contents.tensors.end(), llama.tensors.begin(), llama.tensors.end() - 1);
    seeds.push_back(Input(contents));
  };
  const TensorData fp8 = Head("weight", "F8_E4M3", 1, 512, 256), exponents = Head("weight_scale", "U8", 1, 512, 8);
  const std::string marker = R"({"format": "mxfp8"})";
  with_head({Head("weight_packed", "I32", 4, 512, 32), Head("weight_scale", "BF16", 2, 512, 8)});
  with_head({Head("weight_packed", "U8", 1, 512, 128), exponents});
  with_head({fp8, Head("weight_scale_inv", "F32", 4, 4, 2)});
  with_head({{"lm_head.comfy_quant", "U8", {std::ssize(marker)}, marker}, fp8, exponents});
  with_head({fp8, exponents}, R"({"lm_head.weight":"{\"_data\":{\"is_swizzled_scales\":false}}"})");
  return seeds;
}

bool Fuzz(std::string_view input) {
  CheckHeader(Container::kSafetensors, input);
  const std::vector<std::string> parts = absl::StrSplit(std::string(input), absl::MaxSplits('\0', 3));
  if (parts.size() != 4) return false;
  const uint64_t length = parts[2].size();
  const std::string file = std::string(reinterpret_cast<const char*>(&length), sizeof length) + parts[2] + parts[3];
  CheckHeader(Container::kSafetensors, file);
  std::map<std::string, std::string> files = {{"config.json", parts[0]}, {"model.safetensors", file}};
  if (!parts[1].empty()) files["model.safetensors.index.json"] = parts[1];
  return OpenAndCheck(std::move(files)).has_value();
}

}  // namespace caravan::test
