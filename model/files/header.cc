#include "model/files/header.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/size.h"
#include "model/files/gguf.h"
#include "model/files/safetensors.h"

namespace caravan::model {
namespace {

// This is larger than any real file, yet small enough that adding offsets and multiplying by a block's size cannot
// overflow.
constexpr int64_t kMaxOffset = int64_t{1} << 52;

int64_t End(const Tensor& tensor) { return tensor.extent.offset + tensor.extent.bytes; }

Status CheckDisjoint(const std::vector<Tensor>& tensors) {
  std::vector<const Tensor*> ordered;
  for (const Tensor& tensor : tensors) {
    if (tensor.extent.offset < 0 || tensor.extent.offset > kMaxOffset ||
        tensor.extent.bytes > std::numeric_limits<int64_t>::max() - kMaxOffset) {
      return Invalid("tensor {} has an impossible offset; the file is corrupt", Printable(tensor.name));
    }
    if (tensor.extent.bytes > 0) ordered.push_back(&tensor);
  }
  std::ranges::sort(ordered, {}, [](const Tensor* tensor) { return tensor->extent.offset; });
  const auto overlap =
      std::ranges::adjacent_find(ordered, [](const Tensor* a, const Tensor* b) { return End(*a) > b->extent.offset; });
  if (overlap == ordered.end()) return OkStatus();
  return Invalid("tensors {} and {} overlap; the file is corrupt", Printable(overlap[0]->name),
                 Printable(overlap[1]->name));
}

}  // namespace

StatusOr<Header> ReadHeader(Container container, const ByteSource& source) {
  ASSIGN_OR_RETURN(Header header,
                   container == Container::kGguf ? ReadGgufHeader(source) : ReadSafetensorsHeader(source));
  RETURN_IF_ERROR(CheckDisjoint(header.tensors));
  return header;
}

Status CheckComplete(const Header& header, int64_t file_size) {
  const auto last = std::ranges::max_element(header.tensors, {}, End);
  if (last == header.tensors.end() || End(*last) <= file_size) return OkStatus();
  return Error(StatusCode::kDataLoss, "truncated: it has {} bytes and its tensors need {} ({} more); download it again",
               file_size, End(*last), FormatBytes(End(*last) - file_size));
}

StatusOr<int64_t> TensorBytes(const Tensor& tensor, int block_values, int block_bytes) {
  int64_t values = 1;
  for (const int64_t length : tensor.shape) {
    if (length < 0 || __builtin_mul_overflow(values, length, &values) || values > kMaxOffset) {
      return Invalid("tensor {} has the impossible shape {}; the file is corrupt", Printable(tensor.name),
                     FormatShape(tensor.shape));
    }
  }
  const int64_t cols = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (cols % block_values != 0) {
    return Invalid("tensor {} has rows of {} values, but {} comes in blocks of {}; the file is corrupt",
                   Printable(tensor.name), cols, tensor.type, block_values);
  }
  return values / block_values * block_bytes;
}

Status WrongKindOfFile(std::string_view start, std::string_view expected) {
  if (start.starts_with("version ")) return Invalid("a Git LFS pointer, not the weights; run 'git lfs pull'");
  if (start.starts_with('<')) return Invalid("a web page, not {}; download the file itself", expected);
  return Invalid("not {}: it starts with '{}'", expected, Printable(start.substr(0, 8)));
}

Status CutShortInHeader(int64_t file_size) {
  return Error(StatusCode::kDataLoss, "truncated or corrupt: its header runs past its {} bytes; download it again",
               file_size);
}

std::string FormatShape(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string Printable(std::string_view text) {
  return absl::Utf8SafeCHexEscape({text.data(), std::min<size_t>(text.size(), 200)});
}

}  // namespace caravan::model
