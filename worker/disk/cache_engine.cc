#include "worker/disk/cache_engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "kernels/cpu/isa.h"
#include "kernels/device.h"
#include "worker/disk/compatible_folders.h"
#include "worker/disk/disk_store.h"

namespace caravan::worker {
namespace {

// How long one step may wait for the disk, over all its kSave or kStore orders.
constexpr std::chrono::seconds kSaveWait{1};
constexpr std::chrono::seconds kStoreWait{10};

// Returns the files' modification times. They are part of the cache's identity, because a fingerprint samples only a
// little of the weights.
std::vector<int64_t> ModificationTimes(std::span<const std::filesystem::path> files) {
  std::vector<int64_t> file_times;
  for (const std::filesystem::path& file : files) {
    std::error_code absent;  // a worker needs only its own shards
    const auto time = std::filesystem::last_write_time(file, absent);
    file_times.push_back(
        absent ? 0 : std::chrono::file_clock::to_sys(time).time_since_epoch() / std::chrono::nanoseconds(1));
  }
  return file_times;
}

// Describes the settings that affect how the worker rounds.
std::string DescribeNumerics(const StageSpec& spec) {
  const GroupShare& share = spec.share;
  return fmt::format("member {} of {} {} {} cache {} precision {} dense {} device {}", share.member,
                     fmt::join(share.parts, ":"), share.shard_all, share.balance_shared_expert,
                     static_cast<int>(spec.kv_type), static_cast<int>(spec.precision), spec.dense_type,
                     static_cast<int>(spec.device));
}

// Describes everything that the bits of this worker's cache depend on. Its hash names the folder, so any change to this
// text orphans the stored entries.
std::string DescribeWorker(const StageSpec& spec, std::string_view isa, uint64_t fingerprint,
                           std::vector<int64_t> file_times) {
  std::erase(file_times, 0);
  return fmt::format("isa {} checkpoint {} of {} layers {}-{} {} {}", isa, fingerprint, fmt::join(file_times, ","),
                     spec.layers.begin, spec.layers.end, DescribeNumerics(spec), spec.gpu.expert_layers);
}

// Describes what the bits of one layer's cache depend on, whichever stage has the layer. A hybrid CPU and GPU stage
// also names its first layer, because that decides which experts are on the GPU.
std::string DescribeLayer(const StageSpec& spec, std::string_view isa, uint64_t fingerprint, int routed_layers) {
  const bool hybrid = spec.gpu.expert_layers < routed_layers;
  return fmt::format("isa {} checkpoint {} {}{}", isa, fingerprint, DescribeNumerics(spec),
                     hybrid ? fmt::format(" experts {} from {}", spec.gpu.expert_layers, spec.layers.begin) : "");
}

void AddPieces(proto::CacheOrder::Part part, std::span<const kernels::Rows> storage, std::span<const int> layers,
               EntryLayout& layout) {
  CARAVAN_CHECK(storage.size() == layers.size());
  for (size_t i = 0; i < storage.size(); ++i) {
    layout.pieces.push_back({layers[i], part, storage[i].width * int64_t{sizeof(float)}});
  }
}

std::span<float> TakeFloats(std::span<std::byte>& bytes, int count) {
  const std::span floats(reinterpret_cast<float*>(bytes.data()), count);
  bytes = bytes.subspan(floats.size_bytes());
  return floats;
}

}  // namespace

StatusOr<std::unique_ptr<CacheEngine>> CacheEngine::Open(kernels::Device& device, CacheStorage storage,
                                                         const StageSpec& spec, uint64_t fingerprint,
                                                         std::span<const std::filesystem::path> files) {
  std::unique_ptr<CacheEngine> engine(new CacheEngine(device, std::move(storage), spec));
  if (spec.disk_cache.folder.empty()) return engine;
  ASSIGN_OR_RETURN(const kernels::cpu::Isa isa, kernels::cpu::ChooseIsa());
  EntryLayout& layout = engine->layout_;
  layout.kind = DescribeLayer(spec, isa.name, fingerprint, engine->storage_.routed_layers);
  layout.file_times = ModificationTimes(files);
  StatusOr<EntryFolder> folder =
      EntryFolder::Open(spec.disk_cache.folder, DescribeWorker(spec, isa.name, fingerprint, layout.file_times));
  if (!folder.ok()) return At("cache_dir", folder.status());
  if (const Status status = folder->WriteLayout(layout.ToString()); !status.ok()) {
    Log(kDiskLogLevel, "{}; a worker with other layers cannot use these prompts", Message(status));
  }
  engine->disk_ = std::make_unique<DiskStore>(*std::move(folder), spec.disk_cache.bytes);
  return engine;
}

CacheEngine::CacheEngine(kernels::Device& device, CacheStorage storage, const StageSpec& spec)
    : device_(device), storage_(std::move(storage)), pages_(spec.pages), slots_(spec.slots) {
  AddPieces(proto::CacheOrder::Part::kPage, storage_.pages, storage_.page_layers, layout_);
  AddPieces(proto::CacheOrder::Part::kSlot, storage_.slots, storage_.slot_layers, layout_);
}

CacheEngine::~CacheEngine() = default;

DiskUse CacheEngine::disk_use() const {
  DiskUse use = disk_ == nullptr ? DiskUse{} : disk_->use();
  if (other_folders_ != nullptr) use.read_bytes += other_folders_->read_bytes();
  return use;
}

// The other folders are listed at the first miss. By the first step of a new plan, the old plan's workers have finished
// writing.
CompatibleFolders& CacheEngine::OtherFolders() {
  if (other_folders_ == nullptr) other_folders_ = std::make_unique<CompatibleFolders>(disk_->folder(), layout_);
  return *other_folders_;
}

StatusOr<std::vector<int>> CacheEngine::CarryOut(std::span<const proto::CacheOrder> orders) {
  const DiskStore::Clock::time_point start = DiskStore::Clock::now();
  std::vector<int> missed;
  for (int index = 0; index < std::ssize(orders); ++index) {
    ASSIGN_OR_RETURN(const bool hit, CarryOut(orders[index], start));
    if (!hit) missed.push_back(index);
  }
  if (disk_ != nullptr &&
      std::ranges::count(orders, proto::CacheOrder::Action::kStore, &proto::CacheOrder::action) > 0) {
    disk_->Flush(start + kStoreWait);
  }
  return missed;
}

StatusOr<bool> CacheEngine::CarryOut(const proto::CacheOrder& order, std::chrono::steady_clock::time_point start) {
  using enum proto::CacheOrder::Action;
  const bool is_page = order.part == proto::CacheOrder::Part::kPage;
  const int count = is_page ? pages_ : slots_;
  for (const int id : {order.id, order.source}) {
    if (id < 0 || id >= count) {
      return Invalid("{} {} is not one of the {} that there are", is_page ? "page" : "slot", id, count);
    }
  }
  const std::vector<kernels::Rows>& layers = is_page ? storage_.pages : storage_.slots;
  const int64_t bytes = layout_.Bytes(order.part);
  if (bytes == 0) return true;

  if (order.action == kCopy) {
    for (const kernels::Rows& layer : layers) device_.Copy(layer.Slice(order.source, 1), layer.Slice(order.id, 1));
    return true;
  }
  if (disk_ == nullptr) return order.saves();
  const EntryName name{order.key, order.stamp};
  if (order.action == kFind) return disk_->Find(name) || OtherFolders().Find(name, order.part);
  const bool always_wait = order.action == kStore;
  const auto deadline = start + (always_wait ? kStoreWait : kSaveWait);
  if (order.saves() && (disk_->Find({order.key}) || !disk_->MakeRoom(bytes, deadline, always_wait))) return true;

  std::vector<std::byte> content(bytes);
  std::span<std::byte> rest = content;
  if (order.saves()) {
    for (const kernels::Rows& layer : layers) {
      RETURN_IF_ERROR(device_.Read(layer.Slice(order.id, 1), TakeFloats(rest, layer.width)));
    }
    disk_->Save(name, std::move(content));
    return true;
  }
  if (!disk_->Load(name, content) && !OtherFolders().Load(name, order.part, content)) return false;
  for (const kernels::Rows& layer : layers) device_.Write(TakeFloats(rest, layer.width), layer.Slice(order.id, 1));
  return true;
}

}  // namespace caravan::worker
