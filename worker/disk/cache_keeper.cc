#include "worker/disk/cache_keeper.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "kernels/cpu/isa.h"
#include "kernels/device.h"
#include "worker/disk/disk_store.h"

namespace caravan {
namespace {

// All of this worker's that the bits of its cache depend on. A fingerprint reads little of the weights, so the times at
// which the files were written count too.
StatusOr<std::string> Describe(const StageSpec& spec, uint64_t fingerprint,
                               std::span<const std::filesystem::path> files) {
  std::vector<int64_t> written;
  for (const std::filesystem::path& file : files) {
    std::error_code absent;  // a worker needs only its own shards
    const auto time = std::filesystem::last_write_time(file, absent);
    if (!absent)
      written.push_back(std::chrono::file_clock::to_sys(time).time_since_epoch() / std::chrono::nanoseconds(1));
  }
  ASSIGN_OR_RETURN(const cpu::Isa isa, cpu::ChooseIsa());
  const GroupShare& share = spec.share;
  return fmt::format(
      "isa {} checkpoint {} of {} layers {}-{} member {} of {} {} {} cache {} precision {} dense {} device {} {}",
      isa.name, fingerprint, fmt::join(written, ","), spec.layers.begin, spec.layers.end, share.member,
      fmt::join(share.parts, ":"), share.divide_all, share.even_out, static_cast<int>(spec.kv_type),
      static_cast<int>(spec.precision), spec.dense_type, static_cast<int>(spec.device), spec.gpu.expert_layers);
}

std::span<float> TakeFloats(std::span<std::byte>& bytes, int count) {
  const std::span floats(reinterpret_cast<float*>(bytes.data()), count);
  bytes = bytes.subspan(floats.size_bytes());
  return floats;
}

}  // namespace

StatusOr<std::unique_ptr<CacheKeeper>> CacheKeeper::Open(Device& device, CacheStorage storage, const StageSpec& spec,
                                                         uint64_t fingerprint,
                                                         std::span<const std::filesystem::path> files) {
  std::unique_ptr<DiskStore> disk;
  if (!spec.disk_cache.folder.empty()) {
    ASSIGN_OR_RETURN(const std::string description, Describe(spec, fingerprint, files));
    StatusOr<EntryFolder> folder = EntryFolder::Open(spec.disk_cache.folder, description);
    if (!folder.ok()) return At("cache_dir", folder.status());
    disk = std::make_unique<DiskStore>(*std::move(folder), spec.disk_cache.bytes);
  }
  return std::unique_ptr<CacheKeeper>(new CacheKeeper(device, std::move(storage), spec, std::move(disk)));
}

CacheKeeper::CacheKeeper(Device& device, CacheStorage storage, const StageSpec& spec, std::unique_ptr<DiskStore> disk)
    : device_(device), storage_(std::move(storage)), pages_(spec.pages), slots_(spec.slots), disk_(std::move(disk)) {}

CacheKeeper::~CacheKeeper() = default;

DiskUse CacheKeeper::disk_use() const { return disk_ == nullptr ? DiskUse{} : disk_->use(); }

StatusOr<std::vector<int>> CacheKeeper::CarryOut(std::span<const CacheOrder> orders) {
  std::vector<int> missed;
  for (int index = 0; index < std::ssize(orders); ++index) {
    ASSIGN_OR_RETURN(const bool hit, CarryOut(orders[index]));
    if (!hit) missed.push_back(index);
  }
  return missed;
}

StatusOr<bool> CacheKeeper::CarryOut(const CacheOrder& order) {
  using enum CacheOrder::Action;
  const bool is_page = order.part == CacheOrder::Part::kPage;
  const int count = is_page ? pages_ : slots_;
  for (const int id : {order.id, order.source}) {
    if (id < 0 || id >= count) {
      return Invalid("{} {} is not one of the {} that there are", is_page ? "page" : "slot", id, count);
    }
  }
  const std::vector<Rows>& layers = is_page ? storage_.pages : storage_.slots;
  int64_t bytes = 0;
  for (const Rows& layer : layers) bytes += layer.width * int64_t{sizeof(float)};
  if (bytes == 0) return true;

  if (order.action == kCopy) {
    for (const Rows& layer : layers) device_.Copy(layer.Slice(order.source, 1), layer.Slice(order.id, 1));
    return true;
  }
  if (disk_ == nullptr) return order.action == kSave;
  if (order.action == kFind) return disk_->Find({order.key, order.stamp});
  if (order.action == kSave && (disk_->Find({order.key}) || !disk_->MakeRoom(bytes))) return true;

  std::vector<std::byte> content(bytes);
  std::span<std::byte> rest = content;
  if (order.action == kSave) {
    for (const Rows& layer : layers) {
      RETURN_IF_ERROR(device_.Read(layer.Slice(order.id, 1), TakeFloats(rest, layer.width)));
    }
    disk_->Save({order.key, order.stamp}, std::move(content));
    return true;
  }
  if (!disk_->Load({order.key, order.stamp}, content)) return false;
  for (const Rows& layer : layers) device_.Write(TakeFloats(rest, layer.width), layer.Slice(order.id, 1));
  return true;
}

}  // namespace caravan
