// Reads tensors of reference data. Link caravan_tensor_file.
#pragma once

#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "model/files/header.h"

namespace caravan::test {

// A safetensors file, whole in memory.
class TensorFile {
 public:
  explicit TensorFile(const std::filesystem::path& path);

  const std::vector<model::Tensor>& tensors() const { return header_.tensors; }

  template <class T>
  std::vector<T> Values(std::string_view name) const {
    const std::string_view bytes = Bytes(name);
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

 private:
  std::string_view Bytes(std::string_view name) const;

  std::string contents_;
  model::Header header_;
};

}  // namespace caravan::test
