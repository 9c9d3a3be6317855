#include "model/quantize/imatrix.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "model/files/gguf.h"
#include "model/files/header_writer.h"
#include "model/files/layout.h"

namespace caravan::model::quantizer {
namespace {

using Listing = std::map<std::string, Imatrix::Entry>;

constexpr std::string_view kSquaresEnding = ".in_sum2", kCountsEnding = ".counts";

// The legacy format does not store the length of its chunks, so assume the usual one.
constexpr float kLegacyChunkTokens = 512;

std::string_view BytesOf(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

StatusOr<Listing> ListGguf(const ByteSource& bytes) {
  ASSIGN_OR_RETURN(const Header header, ReadHeader(Container::kGguf, bytes));
  RETURN_IF_ERROR(CheckComplete(header, bytes.size));
  Listing listed;
  for (const Tensor& tensor : header.tensors) {
    const bool squares = tensor.name.ends_with(kSquaresEnding);
    if (!squares && !tensor.name.ends_with(kCountsEnding)) continue;
    if (tensor.type != "F32") return Invalid("tensor {} is {}, not F32", Printable(tensor.name), tensor.type);
    Imatrix::Entry& entry = listed[tensor.name.substr(0, tensor.name.rfind('.'))];
    (squares ? entry.squares : entry.counts) = tensor.extent;
  }
  return listed;
}

// The legacy format is a count of entries, and for each entry a name, a count of chunks and the floats. All counts have
// 32 bits.
StatusOr<Listing> ListLegacy(const File& file, int64_t size) {
  constexpr int kMaxEntries = 1 << 16, kMaxNameBytes = 256, kMaxValues = 1 << 28;
  int64_t position = 0;
  const auto next = [&](int most) {
    int32_t count = 0;
    const bool read = file.ReadAt(position, {reinterpret_cast<char*>(&count), sizeof count}).ok();
    position += sizeof count;
    return read && count > 0 && count <= most ? count : 0;
  };
  Listing listed;
  for (int left = next(kMaxEntries); left > 0; --left) {
    std::string name(next(kMaxNameBytes), 0);
    const bool named = !name.empty() && file.ReadAt(position, name).ok();
    position += std::ssize(name);
    Imatrix::Entry& entry = listed[name];
    entry.windows = std::max(next(INT32_MAX), 1);
    const int64_t bytes = next(kMaxValues) * int64_t{sizeof(float)};
    entry.squares = {0, position, bytes};
    position += bytes;
    if (!named || bytes == 0 || position > size) return Listing{};
  }
  return listed;
}

}  // namespace

Status WriteImatrix(const File& file, const Source& source, const MergedStats& stats, const Dataset& dataset) {
  std::vector<Tensor> tensors;
  std::vector<std::string_view> contents;
  int64_t size = 0;
  const auto add = [&](std::string name, const std::vector<float>& values, int64_t matrices) {
    contents.push_back(BytesOf(values));
    tensors.push_back({std::move(name), "F32", {matrices, std::ssize(values) / matrices}, {0, size}});
    size += RoundUp(std::ssize(contents.back()), kGgufAlignment);
  };
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    const InputSums& sums = stats.Of(tensor);
    if (sums.counts.empty()) continue;
    const std::string& name = source.tensors()[tensor].name;
    add(name + std::string(kSquaresEnding), sums.squares, std::ssize(sums.counts));
    add(name + std::string(kCountsEnding), sums.counts, std::ssize(sums.counts));
  }
  const std::string header = GgufHeader({{"general.type", std::string("imatrix")},
                                         {"imatrix.datasets", std::vector{dataset.name}},
                                         {"imatrix.chunk_count", dataset.windows},
                                         {"imatrix.chunk_size", dataset.window_tokens}},
                                        tensors);
  RETURN_IF_ERROR(file.Truncate(0));
  RETURN_IF_ERROR(file.WriteAt(0, header));
  for (size_t i = 0; i < tensors.size(); ++i) {
    RETURN_IF_ERROR(file.WriteAt(std::ssize(header) + tensors[i].extent.offset, contents[i]));
  }
  return file.Truncate(std::ssize(header) + size);
}

std::string DescribeUnreached(const Source& source, const std::function<int(int tensor)>& unreached) {
  int64_t missed = 0, all = 0;
  std::vector<std::string> layers;
  for (int index = 0; index < source.model().LayerCount(); ++index) {
    const RoutedMlp* routed = source.model().layers[index].Routed();
    if (routed == nullptr) continue;
    const int count = unreached(source.TensorOf(routed->experts.front().down));
    missed += count;
    all += std::ssize(routed->experts);
    if (count > 0) layers.push_back(fmt::format("{} in layer {}", count, index));
  }
  if (missed == 0) return "";
  return fmt::format(
      "the text never reached {} of the {} routed experts ({}); each is rounded by its layer's mean importance, and "
      "a longer or more varied text would reach more",
      missed, all, fmt::join(layers, ", "));
}

StatusOr<Imatrix> Imatrix::Open(const std::filesystem::path& path, const Source& source) {
  Imatrix imatrix;
  ASSIGN_OR_RETURN(imatrix.file_, File::OpenToRead(path));
  const LocalPath local(path);
  ASSIGN_OR_RETURN(const ByteSource bytes, OpenSource(local.folder, local.name));
  ASSIGN_OR_RETURN(const std::string start, bytes.read(0, std::min<int64_t>(bytes.size, 4)));
  const StatusOr<Listing> listed = start == "GGUF" ? ListGguf(bytes) : ListLegacy(imatrix.file_, bytes.size);
  RETURN_IF_ERROR(At(path.string(), listed.ok() ? imatrix.IndexEntries(source, *listed) : listed.status()));
  return imatrix;
}

Status Imatrix::IndexEntries(const Source& source, const Listing& listed) {
  if (listed.empty()) {
    return Invalid("it is not an importance matrix, or is cut short; make one with `caravan calibrate`");
  }
  for (int tensor = 0; tensor < source.count(); ++tensor) {
    const TensorConversion& conversion = source.tensors()[tensor];
    const auto found = listed.find(conversion.name);
    if (found == listed.end()) continue;
    Entry& entry = entries_[tensor] = found->second;
    const Stack stack(conversion);
    entry.matrices = stack.count;
    const int64_t values = entry.squares.bytes / int64_t{sizeof(float)};
    const int64_t counts = entry.windows > 0 ? 1 : entry.counts.bytes / int64_t{sizeof(float)};
    if (values != int64_t{stack.count} * stack.cols || (counts != 1 && counts != stack.count)) {
      return Invalid("it has {} values and {} counts for {}, which has {} x {} columns; it is for another model",
                     values, counts, conversion.name, stack.count, stack.cols);
    }
    ASSIGN_OR_RETURN(const InputSums sums, Read(tensor));
    for (const std::vector<float>* floats : {&sums.squares, &sums.counts}) {
      if (!std::ranges::all_of(*floats, [](float value) { return value >= 0 && std::isfinite(value); })) {
        return Invalid("its values for {} are negative or not finite; calibrate again", conversion.name);
      }
      hash_ = XXH3_64bits_withSeed(floats->data(), floats->size() * sizeof(float), hash_ + tensor);
    }
    entry.unreached = sums.Unreached();
  }
  if (entries_.empty()) return Invalid("it has none of this model's tensors; it is for another model");
  return OkStatus();
}

StatusOr<InputSums> Imatrix::Read(int tensor) const {
  InputSums sums;
  if (!Has(tensor)) return sums;
  const Entry& entry = entries_.at(tensor);
  for (const auto& [extent, floats] : {std::pair(entry.squares, &sums.squares), {entry.counts, &sums.counts}}) {
    floats->resize(extent.bytes / sizeof(float));
    RETURN_IF_ERROR(
        file_.ReadAt(extent.offset, {reinterpret_cast<char*>(floats->data()), static_cast<size_t>(extent.bytes)}));
  }
  if (entry.windows > 0) {
    sums.counts = {static_cast<float>(entry.windows) * kLegacyChunkTokens};
    for (float& sum : sums.squares) sum *= kLegacyChunkTokens;
  }
  sums.counts.resize(entry.matrices, float{sums.counts.front()});  // the heads of a tensor may share one count
  return sums;
}

}  // namespace caravan::model::quantizer
