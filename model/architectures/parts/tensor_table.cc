#include "model/architectures/parts/tensor_table.h"

#include <algorithm>

namespace caravan::model {
namespace {

constexpr int64_t kMaxSmallTensorBytes = 1 << 20;

std::vector<int64_t> Squeezed(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

TensorTable::TensorTable(const StoredCheckpoint& stored, Status& problem)
    : stored_(stored), problem_(problem), claimed_(stored.tensors.size()) {
  indexes_.reserve(stored.tensors.size());
  for (size_t i = 0; i < stored.tensors.size(); ++i) {
    const auto [earlier, added] = indexes_.emplace(stored.tensors[i].name, i);
    if (!added) Refuse(stored.tensors[i], "is already in " + stored.Locate(stored.tensors[earlier->second]));
  }
}

const Tensor* TensorTable::Find(std::string_view name) const {
  const auto found = indexes_.find(name);
  return found == indexes_.end() ? nullptr : &stored_.tensors[found->second];
}

const Tensor* TensorTable::Claim(std::string_view name) {
  const Tensor* tensor = Find(name);
  if (tensor != nullptr) {
    claimed_[tensor - stored_.tensors.data()] = true;
  } else {
    Refuse(name, "is missing, though the configuration calls for it");
  }
  return tensor;
}

void TensorTable::ClaimIfPresent(std::string_view name) {
  if (Find(name) != nullptr) Claim(name);
}

void TensorTable::ClaimAllStartingWith(std::string_view prefix) {
  for (size_t i = 0; i < claimed_.size(); ++i) {
    if (stored_.tensors[i].name.starts_with(prefix)) claimed_[i] = true;
  }
}

void TensorTable::Refuse(const Tensor& tensor, std::string_view complaint) {
  if (ok()) problem_ = Invalid("{}: tensor {} {}", stored_.Locate(tensor), Printable(tensor.name), complaint);
}

void TensorTable::Refuse(std::string_view name, std::string_view complaint) {
  if (ok()) problem_ = Invalid("{}: tensor {} {}", stored_.LocateWeights(), name, complaint);
}

bool TensorTable::ExpectShape(const Tensor& tensor, std::initializer_list<int64_t> shape) {
  if (std::ranges::equal(tensor.shape, shape) || Squeezed(tensor.shape) == Squeezed(shape)) return true;
  Refuse(tensor,
         fmt::format("has shape {}, but the configuration implies {}", FormatShape(tensor.shape), FormatShape(shape)));
  return false;
}

bool TensorTable::IsOnDisk(const Tensor& tensor) const {
  return stored_.folder->IsLocal() && stored_.files[tensor.extent.file].present;
}

std::string TensorTable::Read(const Tensor& tensor) {
  const Extent& extent = tensor.extent;
  if (extent.bytes > kMaxSmallTensorBytes) Refuse(tensor, "is too large for its purpose");
  if (!ok()) return {};
  StatusOr<std::string> bytes = stored_.folder->Read(stored_.files[extent.file].name, extent.offset, extent.bytes);
  problem_.Update(bytes.status());
  return std::move(bytes).value_or("");
}

void TensorTable::RefuseUnclaimed() {
  for (size_t i = 0; i < claimed_.size() && ok(); ++i) {
    const Tensor& tensor = stored_.tensors[i];
    // Older exports saved this table, which follows from the configuration.
    if (claimed_[i] || tensor.name.ends_with("rotary_emb.inv_freq")) continue;
    Refuse(tensor, tensor.name.ends_with(".bias")
                       ? "is a bias, which Caravan does not support"
                       : "has no place in this configuration, or belongs to a variant that Caravan does not support");
  }
}

}  // namespace caravan::model
