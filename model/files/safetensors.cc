#include "model/files/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>
#include <set>

#include "model/files/folder.h"

namespace caravan::model {
namespace {

constexpr int kLengthBytes = 8;
constexpr size_t kMaxRank = 8;

struct Dtype {
  std::string_view name;
  int bytes;
};

constexpr Dtype kDtypes[] = {
    {"U8", 1},   {"BF16", 2}, {"F32", 4}, {"F16", 2}, {"I32", 4}, {"F8_E4M3", 1}, {"F8_E8M0", 1}, {"F8_E5M2", 1},
    {"BOOL", 1}, {"I8", 1},   {"I16", 2}, {"U16", 2}, {"U32", 4}, {"I64", 8},     {"U64", 8},     {"F64", 8},
};

// A header and an index are both JSON objects of objects, with up to a million entries, so they are parsed as a stream
// without building a tree. A subclass is called for each value at [outer_key_][inner_key_].
class TwoLevelReader : public nlohmann::json::json_sax_t {
 public:
  Status Parse(std::string_view text) {
    nlohmann::json::sax_parse(text, static_cast<nlohmann::json::json_sax_t*>(this));
    return status_;
  }

  bool null() final { return true; }
  bool boolean(bool) final { return true; }
  bool binary(binary_t&) final { return true; }
  bool number_float(number_float_t, const string_t&) final { return number_integer(-1); }
  bool number_unsigned(number_unsigned_t value) final { return number_integer(static_cast<int64_t>(value)); }
  bool start_array(size_t) final { return true; }
  bool end_array() final { return true; }

  bool number_integer(number_integer_t value) final {
    if (depth_ == 2) OnInteger(value);
    return true;
  }

  bool string(string_t& value) final { return depth_ != 2 || Keep(OnString(value)); }

  bool key(string_t& name) final {
    if (depth_ <= 2) (depth_ == 1 ? outer_key_ : inner_key_) = name;
    return true;
  }

  bool start_object(size_t) final { return ++depth_ > 0; }
  bool end_object() final { return depth_-- != 2 || Keep(OnEnd()); }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) final {
    return Keep(Invalid("its JSON is cut short or corrupt at byte {}; download it again", position));
  }

 protected:
  virtual Status OnString(const std::string& value) = 0;
  virtual void OnInteger(int64_t) {}
  virtual Status OnEnd() { return OkStatus(); }  // called at the end of the object under `outer_key_`

  std::string outer_key_, inner_key_;

 private:
  bool Keep(Status status) {
    status_ = std::move(status);
    return status_.ok();
  }

  int depth_ = 0;
  Status status_;
};

class HeaderReader : public TwoLevelReader {
 public:
  explicit HeaderReader(int64_t data_offset) : data_offset_(data_offset) {}

  Metadata::Values metadata;
  std::vector<Tensor> tensors;
  Status unsupported;

 private:
  bool InMetadata() const { return outer_key_ == "__metadata__"; }

  Status OnString(const std::string& value) override {
    if (InMetadata()) {
      metadata[inner_key_] = value;
    } else if (inner_key_ == "dtype") {
      tensor_.type = value;
    }
    return OkStatus();
  }

  void OnInteger(int64_t value) override {
    std::vector<int64_t>* list = inner_key_ == "shape"          ? &tensor_.shape
                                 : inner_key_ == "data_offsets" ? &range_
                                                                : nullptr;
    if (list != nullptr && list->size() <= kMaxRank) list->push_back(value);
  }

  Status OnEnd() override {
    Tensor tensor = std::exchange(tensor_, {});
    const std::vector<int64_t> range = std::exchange(range_, {});
    if (InMetadata()) return OkStatus();
    tensor.name = outer_key_;
    const auto* dtype = std::ranges::find(kDtypes, tensor.type, &Dtype::name);
    const bool is_range = range.size() == 2 && range[0] >= 0 && range[1] >= range[0];
    if (dtype != std::end(kDtypes)) {
      ASSIGN_OR_RETURN(tensor.extent.bytes, TensorBytes(tensor, 1, dtype->bytes));
    } else {
      if (tensor.type.empty()) return Invalid("tensor {} has no dtype; the file is corrupt", Printable(tensor.name));
      RETURN_IF_ERROR(TensorBytes(tensor, 1, 1).status());  // only to check the shape
      tensor.type = Printable(tensor.type);
      tensor.extent.bytes = is_range ? range[1] - range[0] : 0;
      unsupported.Update(Error(StatusCode::kUnimplemented, "tensor {} has the unknown dtype '{}'",
                               Printable(tensor.name), tensor.type));
    }
    if (tensor.shape.size() > kMaxRank || !is_range || range[1] - range[0] != tensor.extent.bytes ||
        __builtin_add_overflow(range[0], data_offset_, &tensor.extent.offset)) {
      return Invalid("tensor {} is {} {}, which does not match its data_offsets {}; the file is corrupt",
                     Printable(tensor.name), tensor.type, FormatShape(tensor.shape), FormatShape(range));
    }
    tensors.push_back(std::move(tensor));
    return OkStatus();
  }

  int64_t data_offset_;
  Tensor tensor_;
  std::vector<int64_t> range_;
};

class IndexReader : public TwoLevelReader {
 public:
  std::set<std::string> shards;

 private:
  Status OnString(const std::string& value) override {
    if (outer_key_ != "weight_map" || IsVisionTensor(inner_key_)) return OkStatus();
    if (shards.insert(value).second && !IsSafeName(value)) {
      return Invalid("it names the shard '{}', which is outside the checkpoint's folder", Printable(value));
    }
    return OkStatus();
  }
};

}  // namespace

StatusOr<Header> ReadSafetensorsHeader(const ByteSource& source) {
  if (source.size <= kLengthBytes) return CutShortInHeader(source.size);
  ASSIGN_OR_RETURN(const std::string start, source.read(0, kLengthBytes + 1));
  if (start.size() <= kLengthBytes) return CutShortInHeader(std::ssize(start));
  int64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (start.back() != '{' || length < 0 || length > kMaxHeaderBytes)
    return WrongKindOfFile(start, "a safetensors file");
  if (length > source.size - kLengthBytes) return CutShortInHeader(source.size);

  Header header;
  ASSIGN_OR_RETURN(header.bytes, source.read(0, kLengthBytes + length));
  HeaderReader reader(kLengthBytes + length);
  RETURN_IF_ERROR(reader.Parse(std::string_view(header.bytes).substr(kLengthBytes)));
  header.metadata = Metadata(std::move(reader.metadata));
  header.tensors = std::move(reader.tensors);
  header.unsupported = reader.unsupported;
  return header;
}

StatusOr<std::vector<std::string>> ReadShardNames(std::string_view index) {
  IndexReader reader;
  RETURN_IF_ERROR(reader.Parse(index));
  if (reader.shards.empty()) return Invalid("its weight_map names no shard");
  return std::vector(reader.shards.begin(), reader.shards.end());
}

bool IsVisionTensor(std::string_view name) {
  return name.starts_with("vision_tower.") || name.starts_with("mm_projector.");
}

}  // namespace caravan::model
