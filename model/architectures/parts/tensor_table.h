// Finds a checkpoint's tensors by name, and tracks which of them the architecture has claimed (used).
#pragma once

#include <absl/container/flat_hash_map.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/files/stored_checkpoint.h"

namespace caravan::model {

// Stores the first error in `problem`, as Config does.
class TensorTable {
 public:
  TensorTable(const StoredCheckpoint& stored, Status& problem);

  const StoredCheckpoint& stored() const { return stored_; }
  bool ok() const { return problem_.ok(); }

  // Returns null if there is no such tensor.
  const Tensor* Find(std::string_view name) const;

  // Marks a tensor as used. If there is no such tensor, reports an error and returns null.
  const Tensor* Claim(std::string_view name);

  void ClaimIfPresent(std::string_view name);
  void ClaimAllStartingWith(std::string_view prefix);

  // These report the error "FILE: tensor NAME `complaint`".
  void Refuse(const Tensor& tensor, std::string_view complaint);
  void Refuse(std::string_view name, std::string_view complaint);

  // Reports an error unless the tensor has `shape`. Dimensions of length 1 are ignored.
  bool ExpectShape(const Tensor& tensor, std::initializer_list<int64_t> shape);

  // Returns whether the tensor's file is local, so that a small read is cheap. On a worker, that holds for the tensors
  // of its own layers.
  bool IsOnDisk(const Tensor& tensor) const;

  // Returns the bytes of a small tensor, or nothing after an error.
  std::string Read(const Tensor& tensor);

  // Reports an error for any unclaimed tensor, such as a bias, because ignoring it would change the model's output.
  void RefuseUnclaimed();

 private:
  const StoredCheckpoint& stored_;
  Status& problem_;
  absl::flat_hash_map<std::string_view, size_t> indexes_;
  std::vector<bool> claimed_;
};

}  // namespace caravan::model
