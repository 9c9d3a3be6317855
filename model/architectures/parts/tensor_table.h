// Finds a checkpoint's tensors by name, and remembers which of them a description has claimed.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/files/stored_checkpoint.h"

namespace caravan::model {

// Notes the first problem in `problem`, as Config does.
class TensorTable {
 public:
  TensorTable(const StoredCheckpoint& stored, Status& problem);

  const StoredCheckpoint& stored() const { return stored_; }
  bool ok() const { return problem_.ok(); }

  // Null if there is none.
  const Tensor* Find(std::string_view name) const;

  // Null, and a problem, if there is none.
  const Tensor* Claim(std::string_view name);

  void ClaimIfPresent(std::string_view name);
  void ClaimAllStartingWith(std::string_view prefix);

  // "FILE: tensor NAME `complaint`".
  void Refuse(const Tensor& tensor, std::string_view complaint);
  void Refuse(std::string_view name, std::string_view complaint);

  // Dimensions of length 1 do not count.
  bool ExpectShape(const Tensor& tensor, std::initializer_list<int64_t> shape);

  // Whether reading a little of the tensor is cheap. On a worker, the tensors of its own layers always are.
  bool IsOnDisk(const Tensor& tensor) const;

  // The bytes of a small tensor. Empty after a problem.
  std::string Read(const Tensor& tensor);

  // A tensor that nothing claimed, such as a bias, would have changed the model's output.
  void RefuseUnclaimed();

 private:
  const StoredCheckpoint& stored_;
  Status& problem_;
  absl::flat_hash_map<std::string_view, size_t> indexes_;
  std::vector<bool> claimed_;
};

}  // namespace caravan::model
