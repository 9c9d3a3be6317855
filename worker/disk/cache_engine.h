// Executes a step's cache orders on one worker: copies KV cache pages and state slots, and saves them to disk or loads
// them.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "base/inference/stage_spec.h"
#include "base/status.h"
#include "kernels/rows.h"
#include "proto/step.h"
#include "worker/disk/entry_layout.h"

namespace caravan::kernels {
class Device;
}  // namespace caravan::kernels

namespace caravan::worker {

class DiskStore;
class CompatibleFolders;

// The `storage` of every KvCache and every DeltaState that a worker holds, in the order of its layers.
struct CacheStorage {
  std::vector<kernels::Rows> pages;
  std::vector<kernels::Rows> slots;
  std::vector<int> page_layers;  // the layer of each entry of `pages`
  std::vector<int> slot_layers;
  int routed_layers = 0;  // the number of its layers with routed experts; compare GpuShare::expert_layers
};

// Only the thread that uses the device may call it.
class CacheEngine {
 public:
  // Fails if `spec` names a folder that cannot be used. `fingerprint` and `files` describe the checkpoint. `device`
  // must outlive the result.
  static StatusOr<std::unique_ptr<CacheEngine>> Open(kernels::Device& device, CacheStorage storage,
                                                     const StageSpec& spec, uint64_t fingerprint,
                                                     std::span<const std::filesystem::path> files);

  ~CacheEngine();  // finishes the pending writes

  // Returns the indices of the orders that missed, ascending. Fails if an order's page or slot is out of range. A disk
  // error is logged and counts as a miss.
  StatusOr<std::vector<int>> CarryOut(std::span<const proto::CacheOrder> orders);

  DiskUse disk_use() const;

 private:
  CacheEngine(kernels::Device& device, CacheStorage storage, const StageSpec& spec);

  // Returns false for a miss. `start` is when the step began, from which waits for the disk are timed.
  StatusOr<bool> CarryOut(const proto::CacheOrder& order, std::chrono::steady_clock::time_point start);
  CompatibleFolders& OtherFolders();

  kernels::Device& device_;
  CacheStorage storage_;
  int pages_;
  int slots_;
  EntryLayout layout_;
  std::unique_ptr<DiskStore> disk_;                   // null without a `cache_dir`
  std::unique_ptr<CompatibleFolders> other_folders_;  // null until the first miss
};

}  // namespace caravan::worker
