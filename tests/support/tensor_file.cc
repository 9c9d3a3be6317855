#include "tests/support/tensor_file.h"

#include <algorithm>

#include "tests/support/files.h"

namespace caravan::test {

using namespace model;

TensorFile::TensorFile(const std::filesystem::path& path) : contents_(ReadFile(path)) {
  const auto read = [&](int64_t offset, int64_t bytes) { return contents_.substr(offset, bytes); };
  header_ = ReadHeader(Container::kSafetensors, {std::ssize(contents_), read}).value();
}

std::string_view TensorFile::Bytes(std::string_view name) const {
  const auto found = std::ranges::find(header_.tensors, name, &Tensor::name);
  CARAVAN_CHECK(found != header_.tensors.end());
  return std::string_view(contents_).substr(found->extent.offset, found->extent.bytes);
}

}  // namespace caravan::test
