#include "tests/support/checkpoint_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <span>

#include "base/arithmetic.h"
#include "kernels/format.h"
#include "tests/support/files.h"

namespace caravan::test {
namespace {

constexpr int64_t kGgufAlignment = 32;

class Encoder {
 public:
  template <class T>
  void Put(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void Put(const std::string& text) {
    Put<uint64_t>(text.size());
    bytes += text;
  }

  // llama.cpp takes each key in one type only: integers are unsigned, except in arrays and for the keys of a set.
  void PutValue(std::string_view key, const Metadata::Value& value) {
    const auto* integer = std::get_if<int64_t>(&value);
    if (integer == nullptr || *integer < 0 || key == "split.tensors.count") {
      std::visit([this](const auto& held) { PutTyped(held); }, value);
    } else if (key.starts_with("split.")) {
      Put<uint32_t>(2);
      Put(static_cast<uint16_t>(*integer));
    } else {
      Put<uint32_t>(4);
      Put(static_cast<uint32_t>(*integer));
    }
  }

  std::string bytes;

 private:
  static uint32_t TypeId(bool) { return 7; }
  static uint32_t TypeId(int64_t) { return 5; }
  static uint32_t TypeId(double) { return 6; }
  static uint32_t TypeId(const std::string&) { return 8; }

  static bool Stored(bool value) { return value; }
  static int32_t Stored(int64_t value) { return static_cast<int32_t>(value); }
  static float Stored(double value) { return static_cast<float>(value); }
  static std::string Stored(const std::string& value) { return value; }

  template <class T>
  void PutTyped(const T& value) {
    Put(TypeId(value));
    Put(Stored(value));
  }

  template <class T>
  void PutTyped(const std::vector<T>& values) {
    Put<uint32_t>(9);
    Put(TypeId(T{}));
    Put<uint64_t>(values.size());
    for (const T& value : values) Put(Stored(value));
  }
};

void WriteGgufFile(const std::filesystem::path& path, const Metadata::Values& keys, std::span<const TensorData> tensors,
                   int64_t hole_bytes) {
  Encoder header{"GGUF"};
  header.Put<uint32_t>(3);
  header.Put<uint64_t>(tensors.size());
  header.Put<uint64_t>(keys.size());
  for (const auto& [key, value] : keys) {
    header.Put(key);
    header.PutValue(key, value);
  }
  std::string data;
  for (const TensorData& tensor : tensors) {
    data.resize(RoundUp(std::ssize(data), kGgufAlignment));
    header.Put(tensor.name);
    header.Put<uint32_t>(tensor.shape.size());
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(), [&](int64_t length) { header.Put(length); });
    const Format* format = FindFormat(tensor.type);
    header.Put<uint32_t>(format != nullptr ? format->ggml_id : std::stoi(tensor.type));
    header.Put<uint64_t>(hole_bytes + data.size());
    data += tensor.bytes;
  }
  std::ofstream file(path, std::ios::binary);
  file << header.bytes;
  file.seekp(RoundUp(std::ssize(header.bytes), kGgufAlignment) + hole_bytes);
  CARAVAN_CHECK(file << data << std::flush);
}

void WriteSafetensorsFile(const std::filesystem::path& path, std::span<const TensorData> tensors,
                          std::string_view metadata) {
  std::vector<std::string> entries;
  if (!metadata.empty()) entries.push_back(fmt::format(R"("__metadata__":{})", metadata));
  std::string data;
  for (const TensorData& tensor : tensors) {
    entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", tensor.name,
                                  tensor.type, fmt::join(tensor.shape, ","), data.size(),
                                  data.size() + tensor.bytes.size()));
    data += tensor.bytes;
  }
  std::string json = fmt::format("{{{}}}", fmt::join(entries, ","));
  json.resize(RoundUp(json.size(), 8), ' ');
  Encoder header;
  header.Put(json);
  WriteFile(path, header.bytes + data);
}

std::string PartSuffix(int part, int parts) {
  return parts == 1 ? "" : fmt::format("-{:05}-of-{:05}", part + 1, parts);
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
    Metadata::Values keys = part == 0 ? contents.keys : Metadata::Values{};
    if (parts > 1) {
      keys["split.no"] = part;
      keys["split.count"] = parts;
      keys["split.tensors.count"] = std::ssize(contents.tensors);
    }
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
