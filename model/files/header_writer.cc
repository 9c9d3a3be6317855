#include "model/files/header_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "model/files/gguf.h"

namespace caravan::model {
namespace {

using enum GgufType;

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

  void PutValue(std::string_view /*key*/, bool value) { PutTyped(kBool, value); }
  void PutValue(std::string_view /*key*/, double value) { PutTyped(kF32, static_cast<float>(value)); }
  void PutValue(std::string_view /*key*/, const std::string& value) { PutTyped(kString, value); }

  void PutValue(std::string_view key, int64_t value) {
    const bool is_signed = value < 0 || key == "split.tensors.count" || key.starts_with("general.sampling.");
    if (is_signed && std::in_range<int32_t>(value)) return PutTyped(kI32, static_cast<int32_t>(value));
    if (key.starts_with("split.")) return PutTyped(kU16, static_cast<uint16_t>(value));
    if (std::in_range<uint32_t>(value)) return PutTyped(kU32, static_cast<uint32_t>(value));
    PutTyped(kI64, value);
  }

  void PutValue(std::string_view /*key*/, const std::vector<int64_t>& values) {
    const bool narrow = std::ranges::all_of(values, [](int64_t value) { return std::in_range<int32_t>(value); });
    narrow ? PutArray<int32_t>(kI32, values) : PutArray<int64_t>(kI64, values);
  }
  void PutValue(std::string_view /*key*/, const std::vector<double>& values) { PutArray<float>(kF32, values); }
  void PutValue(std::string_view /*key*/, const std::vector<std::string>& values) {
    PutArray<std::string>(kString, values);
  }

  std::string bytes;

 private:
  void PutTyped(GgufType type, const auto& value) {
    Put(type);
    Put(value);
  }

  template <class Stored>
  void PutArray(GgufType type, const auto& values) {
    PutTyped(kArray, type);
    Put<uint64_t>(values.size());
    for (const auto& value : values) Put(static_cast<Stored>(value));
  }
};

}  // namespace

std::string GgufHeader(const Metadata::Values& keys, std::span<const Tensor> tensors) {
  constexpr uint32_t kVersion = 3;
  Encoder header{"GGUF"};
  header.Put(kVersion);
  header.Put<uint64_t>(tensors.size());
  header.Put<uint64_t>(keys.size());
  for (const auto& item : keys) {
    header.Put(item.first);
    std::visit([&](const auto& value) { header.PutValue(item.first, value); }, item.second);
  }
  for (const Tensor& tensor : tensors) {
    header.Put(tensor.name);
    header.Put<uint32_t>(tensor.shape.size());
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(), [&](int64_t length) { header.Put(length); });
    const kernels::Format* format = kernels::FindFormat(tensor.type);
    header.Put<uint32_t>(format != nullptr ? format->ggml_id : std::stoi(tensor.type));
    header.Put(tensor.extent.offset);
  }
  header.bytes.resize(RoundUp(std::ssize(header.bytes), kGgufAlignment));
  return std::move(header.bytes);
}

Metadata::Values KeysOfPart(const Metadata::Values& keys, int part, int parts, int64_t tensors) {
  Metadata::Values own = part == 0 ? keys : Metadata::Values{};
  if (parts > 1) {
    own["split.no"] = part;
    own["split.count"] = parts;
    own["split.tensors.count"] = tensors;
  }
  return own;
}

std::string PartSuffix(int part, int parts) {
  return parts == 1 ? "" : fmt::format("-{:05}-of-{:05}", part + 1, parts);
}

std::string SafetensorsHeader(std::span<const Tensor> tensors, std::string_view metadata) {
  std::vector<std::string> entries;
  if (!metadata.empty()) entries.push_back(fmt::format(R"("__metadata__":{})", metadata));
  for (const Tensor& tensor : tensors) {
    entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", tensor.name,
                                  tensor.type, fmt::join(tensor.shape, ","), tensor.extent.offset,
                                  tensor.extent.offset + tensor.extent.bytes));
  }
  std::string json = fmt::format("{{{}}}", fmt::join(entries, ","));
  json.resize(RoundUp(json.size(), 8), ' ');
  Encoder header;
  header.Put(json);
  return std::move(header.bytes);
}

}  // namespace caravan::model
