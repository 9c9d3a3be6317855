#include "model/files/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "base/arithmetic.h"
#include "base/size.h"

namespace caravan::model {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are used where they are mapped");

constexpr int64_t kFirstReadBytes = 64 << 10;
constexpr uint64_t kMaxEntries = 1 << 22;  // keys, tensors, or elements of one array
constexpr uint32_t kMaxRank = 4;
constexpr int64_t kUnknownSize = -1;

using enum GgufType;

struct NamedType {
  int id;
  std::string_view name;
};

// The ggml types that Caravan does not support, so that an error can name them.
constexpr NamedType kGgmlTypes[] = {
    {9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"},   {25, "I16"},     {26, "I32"},
    {27, "I64"}, {28, "F64"},  {42, "Q2_0"}, {43, "F8_E4M3"},
};

constexpr NamedType kIkLlamaTypes[] = {
    {137, "IQ2_K"},  {138, "IQ3_K"},  {139, "IQ4_K"},   {140, "IQ5_K"},  {141, "IQ6_K"},
    {144, "IQ4_KS"}, {145, "IQ2_KS"}, {146, "IQ4_KSS"}, {152, "IQ5_KS"}, {153, "IQ2_KT"},
    {154, "IQ3_KT"}, {155, "IQ4_KT"}, {156, "IQ3_KS"},  {157, "IQ2_KL"}, {158, "IQ1_KT"},
};

struct UnsupportedType {
  std::string name;  // or its number
  std::string_view remark;
};

UnsupportedType DescribeUnsupported(int id) {
  if (const auto* type = std::ranges::find(kGgmlTypes, id, &NamedType::id); type != std::end(kGgmlTypes)) {
    return {std::string(type->name), "which Caravan does not support"};
  }
  if (const auto* type = std::ranges::find(kIkLlamaTypes, id, &NamedType::id); type != std::end(kIkLlamaTypes)) {
    return {std::string(type->name), "which only ik_llama.cpp reads"};
  }
  const bool interleaved = id >= 202 && id < 400;
  return {std::to_string(id), interleaved ? "one of ik_llama.cpp's row-interleaved formats" : "which is unknown"};
}

// Gives each tensor of unknown size the space up to the next tensor, or to the end of the file.
void InferSizes(std::vector<Tensor>& tensors, int64_t file_size) {
  std::set<int64_t> ends = {file_size};
  for (const Tensor& tensor : tensors) ends.insert(tensor.extent.offset);
  for (Tensor& tensor : tensors) {
    if (tensor.extent.bytes != kUnknownSize) continue;
    const auto end = ends.upper_bound(tensor.extent.offset);
    tensor.extent.bytes = end == ends.end() ? 0 : *end - tensor.extent.offset;
  }
}

// Parses a header, reading more of the file as needed. After the first failure, every field reads as zero.
class Parser {
 public:
  explicit Parser(const ByteSource& source) : source_(source) {}

  StatusOr<Metadata> ReadMetadata() {
    const std::string_view start = Take(8);
    RETURN_IF_ERROR(status_);
    if (!start.starts_with("GGUF")) return WrongKindOfFile(start, "a GGUF file");
    const auto version = Load<uint32_t>(start.substr(4));
    if (version != 0 && version % 0x10000 == 0) return Invalid("a big-endian GGUF file; use a little-endian one");
    if (version != 2 && version != 3) return Invalid("GGUF version {} is not supported; use version 2 or 3", version);
    tensor_count_ = Count("tensors");
    Metadata::Values values;
    for (uint64_t left = Count("keys"); left > 0 && status_.ok(); --left) {
      const std::string key = String();
      if (!values.emplace(key, Value(key)).second) Corrupt("key {} appears twice", Printable(key));
    }
    RETURN_IF_ERROR(status_);
    return Metadata(std::move(values));
  }

  StatusOr<Header> ReadAll() && {
    Header header;
    ASSIGN_OR_RETURN(header.metadata, ReadMetadata());
    for (uint64_t i = 0; i < tensor_count_; ++i) {
      ASSIGN_OR_RETURN(header.tensors.emplace_back(), ReadTensor());
    }
    ASSIGN_OR_RETURN(const int64_t alignment, header.metadata.Integer("general.alignment", kGgufAlignment));
    if (alignment < 8 || alignment > INT32_MAX || alignment % 8 != 0) {
      return Invalid("general.alignment is {}, but must be a multiple of 8", alignment);
    }
    for (Tensor& tensor : header.tensors) {
      int64_t& offset = tensor.extent.offset;
      if (offset < 0 || offset % alignment != 0 ||
          __builtin_add_overflow(offset, RoundUp(position_, alignment), &offset)) {
        return Invalid("tensor {} has an impossible offset; the file is corrupt", Printable(tensor.name));
      }
    }
    if (!unsupported_.ok()) InferSizes(header.tensors, source_.size);
    header.unsupported = unsupported_;
    bytes_.resize(position_);
    header.bytes = std::move(bytes_);
    return header;
  }

 private:
  template <class... Args>
  void Corrupt(fmt::format_string<Args...> format, Args&&... args) {
    status_.Update(Invalid("{}; the file is corrupt", fmt::format(format, std::forward<Args>(args)...)));
  }

  Status Fill(uint64_t bytes) {
    if (bytes > static_cast<uint64_t>(source_.size - position_)) return CutShortInHeader(source_.size);
    const int64_t end = position_ + static_cast<int64_t>(bytes);
    if (end > kMaxHeaderBytes)
      return Invalid("its header is longer than {}; the file is corrupt", FormatBytes(kMaxHeaderBytes));
    const int64_t buffered = std::ssize(bytes_);
    const int64_t wanted = std::min({std::max({end, 3 * buffered, kFirstReadBytes}), source_.size, kMaxHeaderBytes});
    ASSIGN_OR_RETURN(const std::string more, source_.read(buffered, wanted - buffered));
    bytes_ += more;
    return std::ssize(bytes_) < end ? CutShortInHeader(std::ssize(bytes_)) : OkStatus();
  }

  // Consumes `bytes` bytes. The result is valid until the next call.
  std::string_view Take(uint64_t bytes) {
    if (bytes > bytes_.size() - position_ && status_.ok()) status_ = Fill(bytes);
    if (!status_.ok()) return {};
    const std::string_view taken(bytes_.data() + position_, bytes);
    position_ += std::ssize(taken);
    return taken;
  }

  template <class T>
  static T Load(std::string_view bytes) {
    T value{};
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

  template <class T>
  T Next() {
    return Load<T>(Take(sizeof(T)));
  }

  std::string String() { return std::string(Take(Next<uint64_t>())); }

  uint64_t Count(std::string_view what) {
    const auto count = Next<uint64_t>();
    if (count <= kMaxEntries) return count;
    Corrupt("it claims {} {}", count, what);
    return 0;
  }

  double Real(GgufType type) { return type == kF32 ? Next<float>() : Next<double>(); }

  int64_t Integer(GgufType type) {
    switch (type) {
      case kU8:
      case kBool:
        return Next<uint8_t>();
      case kI8:
        return Next<int8_t>();
      case kU16:
        return Next<uint16_t>();
      case kI16:
        return Next<int16_t>();
      case kU32:
        return Next<uint32_t>();
      case kI32:
        return Next<int32_t>();
      default:
        return Next<int64_t>();
    }
  }

  // Reads one value, or an array of them.
  template <class T>
  Metadata::Value Values(bool array, const std::function<T()>& next) {
    if (!array) return next();
    std::vector<T> elements;
    for (uint64_t left = Count("elements in an array"); left > 0 && status_.ok(); --left) elements.push_back(next());
    return elements;
  }

  Metadata::Value Value(std::string_view key) {
    auto type = Next<GgufType>();
    if (type == kBool) return Next<uint8_t>() != 0;
    const bool array = type == kArray;
    if (array) type = Next<GgufType>();
    if (type == kArray || type > kF64)
      Corrupt("key {} has the unknown type {}", Printable(key), static_cast<uint32_t>(type));
    if (type == kString) return Values<std::string>(array, [&] { return String(); });
    if (type == kF32 || type == kF64) return Values<double>(array, [&] { return Real(type); });
    return Values<int64_t>(array, [&] { return Integer(type); });
  }

  StatusOr<Tensor> ReadTensor() {
    Tensor tensor{.name = String()};
    const auto rank = Next<uint32_t>();
    if (rank > kMaxRank) Corrupt("tensor {} has {} dimensions", Printable(tensor.name), rank);
    for (uint32_t i = 0; i < rank && status_.ok(); ++i) tensor.shape.insert(tensor.shape.begin(), Next<int64_t>());
    const auto id = Next<int32_t>();
    tensor.extent.offset = Next<int64_t>();
    RETURN_IF_ERROR(status_);
    const kernels::Format* format = kernels::FindGgmlFormat(id);
    if (format == nullptr) {
      const UnsupportedType type = DescribeUnsupported(id);
      unsupported_.Update(Error(
          StatusCode::kUnimplemented,
          "tensor {} has format {}, {}; use a GGUF in llama.cpp's K formats, such as Q2_K, Q4_K_M or Q6_K, or in Q8_0",
          Printable(tensor.name), type.name, type.remark));
      tensor.type = type.name;
      tensor.extent.bytes = kUnknownSize;
      return tensor;
    }
    tensor.type = format->name;
    ASSIGN_OR_RETURN(tensor.extent.bytes, TensorBytes(tensor, format->block_values, format->block_bytes));
    return tensor;
  }

  const ByteSource& source_;
  std::string bytes_;
  int64_t position_ = 0;
  uint64_t tensor_count_ = 0;
  Status status_;
  Status unsupported_;
};

}  // namespace

StatusOr<Header> ReadGgufHeader(const ByteSource& source) { return Parser(source).ReadAll(); }

StatusOr<Metadata> ReadGgufMetadata(const ByteSource& source) { return Parser(source).ReadMetadata(); }

}  // namespace caravan::model
