#include "worker/disk/cache_keeper.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "kernels/cpu/isa.h"
#include "kernels/device.h"
#include "worker/disk/disk_store.h"
#include "worker/disk/kin_folders.h"

namespace caravan {
namespace {

// For the disk, in one step.
constexpr std::chrono::seconds kSaveWait{1};
constexpr std::chrono::seconds kStoreWait{10};

// A fingerprint reads little of the weights, so the times at which the files were written count too.
std::vector<int64_t> TimesOf(std::span<const std::filesystem::path> files) {
  std::vector<int64_t> written;
  for (const std::filesystem::path& file : files) {
    std::error_code absent;  // a worker needs only its own shards
    const auto time = std::filesystem::last_write_time(file, absent);
    written.push_back(absent ? 0
                             : std::chrono::file_clock::to_sys(time).time_since_epoch() / std::chrono::nanoseconds(1));
  }
  return written;
}

std::string Arithmetic(const StageSpec& spec) {
  const GroupShare& share = spec.share;
  return fmt::format("member {} of {} {} {} cache {} precision {} dense {} device {}", share.member,
                     fmt::join(share.parts, ":"), share.divide_all, share.even_out, static_cast<int>(spec.kv_type),
                     static_cast<int>(spec.precision), spec.dense_type, static_cast<int>(spec.device));
}

// All of this worker's that the bits of its cache depend on. It names the folder, so stored entries need it to stay.
std::string Describe(const StageSpec& spec, std::string_view isa, uint64_t fingerprint, std::vector<int64_t> written) {
  std::erase(written, 0);
  return fmt::format("isa {} checkpoint {} of {} layers {}-{} {} {}", isa, fingerprint, fmt::join(written, ","),
                     spec.layers.begin, spec.layers.end, Arithmetic(spec), spec.gpu.expert_layers);
}

// The same for any one layer. Which of a hybrid stage's experts are on its GPU depends on its first layer.
std::string KindOf(const StageSpec& spec, std::string_view isa, uint64_t fingerprint, int routed_layers) {
  const bool hybrid = spec.gpu.expert_layers < routed_layers;
  return fmt::format("isa {} checkpoint {} {}{}", isa, fingerprint, Arithmetic(spec),
                     hybrid ? fmt::format(" experts {} from {}", spec.gpu.expert_layers, spec.layers.begin) : "");
}

void AddPieces(CacheOrder::Part part, std::span<const Rows> storage, std::span<const int> layers, EntryLayout& layout) {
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

StatusOr<std::unique_ptr<CacheKeeper>> CacheKeeper::Open(Device& device, CacheStorage storage, const StageSpec& spec,
                                                         uint64_t fingerprint,
                                                         std::span<const std::filesystem::path> files) {
  std::unique_ptr<CacheKeeper> keeper(new CacheKeeper(device, std::move(storage), spec));
  if (spec.disk_cache.folder.empty()) return keeper;
  ASSIGN_OR_RETURN(const cpu::Isa isa, cpu::ChooseIsa());
  EntryLayout& layout = keeper->layout_;
  layout.kind = KindOf(spec, isa.name, fingerprint, keeper->storage_.routed_layers);
  layout.written = TimesOf(files);
  StatusOr<EntryFolder> folder =
      EntryFolder::Open(spec.disk_cache.folder, Describe(spec, isa.name, fingerprint, layout.written));
  if (!folder.ok()) return At("cache_dir", folder.status());
  if (const Status written = folder->WriteLayout(layout.Spell()); !written.ok()) {
    Log(kDiskTrouble, "{}; a worker with other layers cannot use these prompts", Message(written));
  }
  keeper->disk_ = std::make_unique<DiskStore>(*std::move(folder), spec.disk_cache.bytes);
  return keeper;
}

CacheKeeper::CacheKeeper(Device& device, CacheStorage storage, const StageSpec& spec)
    : device_(device), storage_(std::move(storage)), pages_(spec.pages), slots_(spec.slots) {
  AddPieces(CacheOrder::Part::kPage, storage_.pages, storage_.page_layers, layout_);
  AddPieces(CacheOrder::Part::kSlot, storage_.slots, storage_.slot_layers, layout_);
}

CacheKeeper::~CacheKeeper() = default;

DiskUse CacheKeeper::disk_use() const {
  DiskUse use = disk_ == nullptr ? DiskUse{} : disk_->use();
  if (kin_ != nullptr) use.read_bytes += kin_->read_bytes();
  return use;
}

// By the first step of a new plan, the workers of the old one have written all that they will.
KinFolders& CacheKeeper::Kin() {
  if (kin_ == nullptr) kin_ = std::make_unique<KinFolders>(disk_->folder(), layout_);
  return *kin_;
}

StatusOr<std::vector<int>> CacheKeeper::CarryOut(std::span<const CacheOrder> orders) {
  const DiskStore::Clock::time_point start = DiskStore::Clock::now();
  std::vector<int> missed;
  for (int index = 0; index < std::ssize(orders); ++index) {
    ASSIGN_OR_RETURN(const bool hit, CarryOut(orders[index], start));
    if (!hit) missed.push_back(index);
  }
  if (disk_ != nullptr && std::ranges::count(orders, CacheOrder::Action::kStore, &CacheOrder::action) > 0) {
    disk_->Flush(start + kStoreWait);
  }
  return missed;
}

StatusOr<bool> CacheKeeper::CarryOut(const CacheOrder& order, std::chrono::steady_clock::time_point start) {
  using enum CacheOrder::Action;
  const bool is_page = order.part == CacheOrder::Part::kPage;
  const int count = is_page ? pages_ : slots_;
  for (const int id : {order.id, order.source}) {
    if (id < 0 || id >= count) {
      return Invalid("{} {} is not one of the {} that there are", is_page ? "page" : "slot", id, count);
    }
  }
  const std::vector<Rows>& layers = is_page ? storage_.pages : storage_.slots;
  const int64_t bytes = layout_.Bytes(order.part);
  if (bytes == 0) return true;

  if (order.action == kCopy) {
    for (const Rows& layer : layers) device_.Copy(layer.Slice(order.source, 1), layer.Slice(order.id, 1));
    return true;
  }
  if (disk_ == nullptr) return order.saves();
  const EntryName name{order.key, order.stamp};
  if (order.action == kFind) return disk_->Find(name) || Kin().Find(name, order.part);
  const bool patient = order.action == kStore;
  const auto deadline = start + (patient ? kStoreWait : kSaveWait);
  if (order.saves() && (disk_->Find({order.key}) || !disk_->MakeRoom(bytes, deadline, patient))) return true;

  std::vector<std::byte> content(bytes);
  std::span<std::byte> rest = content;
  if (order.saves()) {
    for (const Rows& layer : layers) {
      RETURN_IF_ERROR(device_.Read(layer.Slice(order.id, 1), TakeFloats(rest, layer.width)));
    }
    disk_->Save(name, std::move(content));
    return true;
  }
  if (!disk_->Load(name, content) && !Kin().Load(name, order.part, content)) return false;
  for (const Rows& layer : layers) device_.Write(TakeFloats(rest, layer.width), layer.Slice(order.id, 1));
  return true;
}

}  // namespace caravan
