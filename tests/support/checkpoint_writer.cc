#include "tests/support/checkpoint_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <span>

#include "base/arithmetic.h"
#include "model/files/gguf.h"
#include "model/files/header_writer.h"
#include "tests/support/files.h"

namespace caravan::test {
namespace {

using namespace model;

// Where the tensors lie when each starts at a multiple of `alignment`, after a hole.
struct Packed {
  Packed(std::span<const TensorData> contents, int64_t alignment, int64_t hole_bytes) {
    for (const TensorData& tensor : contents) {
      data.resize(RoundUp(std::ssize(data), alignment));
      tensors.push_back(
          {tensor.name, tensor.type, tensor.shape, {0, hole_bytes + std::ssize(data), std::ssize(tensor.bytes)}});
      data += tensor.bytes;
    }
  }

  std::vector<Tensor> tensors;
  std::string data;
};

void WriteGgufFile(const std::filesystem::path& path, const Metadata::Values& keys, std::span<const TensorData> tensors,
                   int64_t hole_bytes) {
  const Packed packed(tensors, kGgufAlignment, hole_bytes);
  const std::string header = GgufHeader(keys, packed.tensors);
  std::ofstream file(path, std::ios::binary);
  file << header;
  file.seekp(std::ssize(header) + hole_bytes);
  CARAVAN_CHECK(file << packed.data << std::flush);
}

void WriteSafetensorsFile(const std::filesystem::path& path, std::span<const TensorData> tensors,
                          std::string_view metadata) {
  const Packed packed(tensors, 1, 0);
  WriteFile(path, SafetensorsHeader(packed.tensors, metadata) + packed.data);
}

std::span<const TensorData> Share(std::span<const TensorData> tensors, int part, int parts) {
  return tensors.first(tensors.size() * (part + 1) / parts).subspan(tensors.size() * part / parts);
}

}  // namespace

TensorData& FindTensor(std::vector<TensorData>& tensors, std::string_view name) {
  const auto found = std::ranges::find(tensors, name, &TensorData::name);
  CARAVAN_CHECK(found != tensors.end());
  return *found;
}

std::filesystem::path WriteGguf(const std::filesystem::path& stem, const GgufContents& contents, int parts,
                                int64_t hole_bytes) {
  const auto path_of = [&](int part) { return stem.string() + PartSuffix(part, parts) + ".gguf"; };
  for (int part = 0; part < parts; ++part) {
    const Metadata::Values keys = KeysOfPart(contents.keys, part, parts, std::ssize(contents.tensors));
    WriteGgufFile(path_of(part), keys, Share(contents.tensors, part, parts), hole_bytes);
  }
  return path_of(0);
}

std::filesystem::path WriteSafetensors(const std::filesystem::path& folder, const SafetensorsContents& contents,
                                       int parts) {
  std::vector<std::string> settings, places;
  settings.reserve(contents.config.size());
  for (const auto& [key, value] : contents.config) settings.push_back(fmt::format(R"("{}": {})", key, value));
  WriteFile(folder / "config.json", fmt::format("{{{}}}", fmt::join(settings, ", ")));
  for (int part = 0; part < parts; ++part) {
    const std::string file = "model" + PartSuffix(part, parts) + ".safetensors";
    const std::span<const TensorData> tensors = Share(contents.tensors, part, parts);
    WriteSafetensorsFile(folder / file, tensors, contents.metadata);
    for (const TensorData& tensor : tensors) places.push_back(fmt::format(R"("{}": "{}")", tensor.name, file));
  }
  if (parts > 1) {
    WriteFile(folder / "model.safetensors.index.json",
              fmt::format(R"({{"weight_map": {{{}}}}})", fmt::join(places, ", ")));
  }
  return folder;
}

}  // namespace caravan::test
