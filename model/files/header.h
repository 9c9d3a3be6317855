// The header of one file of weights, in either container. Errors leave naming the file to the caller.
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

namespace caravan {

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
  std::string bytes;  // as stored, from the start of the file
};

struct ByteSource {
  int64_t size = 0;
  // The range lies within `size`. A source that holds only the header returns no more than it has.
  std::function<StatusOr<std::string>(int64_t offset, int64_t bytes)> read;
};

// Checks that no two tensors overlap, but not that the file is long enough for them.
StatusOr<Header> ReadHeader(Container container, const ByteSource& source);

// Checks that the file is long enough.
Status CheckComplete(const Header& header, int64_t file_size);

// For the two parsers.

// The bytes of a tensor whose rows are blocks. Fails if the shape is too large for any file.
StatusOr<int64_t> TensorBytes(const Tensor& tensor, int block_values, int block_bytes);

// Says what a file that starts with these bytes is, since it is not `expected`.
Status WrongKindOfFile(std::string_view start, std::string_view expected);

Status CutShortInHeader(int64_t file_size);

std::string FormatShape(std::span<const int64_t> shape);

// Text from a file, made safe to print: short, and without control characters.
std::string Printable(std::string_view text);

}  // namespace caravan
