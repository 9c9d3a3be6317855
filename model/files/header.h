// The header of one weight file, GGUF or safetensors. Errors do not name the file; the caller adds that.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "model/metadata.h"
#include "model/model.h"

namespace caravan::model {

enum class Container { kGguf, kSafetensors };

// Real headers and indexes have up to 60 MB.
inline constexpr int64_t kMaxHeaderBytes = 200'000'000;

struct Tensor {
  std::string name;
  std::string type;            // a format's name, or a safetensors dtype
  std::vector<int64_t> shape;  // row-major
  Extent extent;
};

struct Header {
  Metadata metadata;
  std::vector<Tensor> tensors;
  std::string bytes;  // the raw header, from the start of the file

  // Names the first tensor whose format Caravan cannot read. Such tensors are still listed, each with the size of the
  // space up to the next tensor.
  Status unsupported;
};

struct ByteSource {
  int64_t size = 0;
  // The range must lie within `size`. A source that has only the header may return fewer bytes.
  std::function<StatusOr<std::string>(int64_t offset, int64_t bytes)> read;
};

// Parses the header. Checks that no two tensors overlap, but not that the file is long enough for them.
StatusOr<Header> ReadHeader(Container container, const ByteSource& source);

// Checks that the file is long enough for its tensors.
Status CheckComplete(const Header& header, int64_t file_size);

// The rest is shared by the GGUF and safetensors parsers.

// Returns the size of a tensor whose rows consist of quantization blocks. Fails if the shape is too large for any file.
StatusOr<int64_t> TensorBytes(const Tensor& tensor, int block_values, int block_bytes);

// Returns the error for a file that is not `expected`, with a guess from its first bytes at what it is.
Status WrongKindOfFile(std::string_view start, std::string_view expected);

Status CutShortInHeader(int64_t file_size);

std::string FormatShape(std::span<const int64_t> shape);

// Makes text from a file safe to print, by truncating it and escaping control characters.
std::string Printable(std::string_view text);

}  // namespace caravan::model
