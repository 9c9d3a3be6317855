// Carries out a step's orders on one worker: copies its pages and slots, and moves them to and from its disk.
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

namespace caravan {

class Device;
class DiskStore;
class KinFolders;

// The `storage` of every Cache and every DeltaState that a worker holds, in the order of its layers.
struct CacheStorage {
  std::vector<Rows> pages;
  std::vector<Rows> slots;
  std::vector<int> page_layers;  // the layer of each
  std::vector<int> slot_layers;
  int routed_layers = 0;  // how many of its layers have routed experts, which GpuShare::expert_layers counts from
};

// The thread that uses the device uses this too.
class CacheKeeper {
 public:
  // Fails if `spec` names a folder that cannot be used. `fingerprint` and `files` are the checkpoint's. `device` must
  // outlive it.
  static StatusOr<std::unique_ptr<CacheKeeper>> Open(Device& device, CacheStorage storage, const StageSpec& spec,
                                                     uint64_t fingerprint,
                                                     std::span<const std::filesystem::path> files);

  ~CacheKeeper();  // finishes the writes that are under way

  // Returns the indices of the orders that missed, ascending. Refuses an order for a page or slot that is not there.
  // Trouble with the disk is logged, and is only a miss.
  StatusOr<std::vector<int>> CarryOut(std::span<const CacheOrder> orders);

  DiskUse disk_use() const;

 private:
  CacheKeeper(Device& device, CacheStorage storage, const StageSpec& spec);

  // False for a miss. `start` is the step's.
  StatusOr<bool> CarryOut(const CacheOrder& order, std::chrono::steady_clock::time_point start);
  KinFolders& Kin();

  Device& device_;
  CacheStorage storage_;
  int pages_;
  int slots_;
  EntryLayout layout_;
  std::unique_ptr<DiskStore> disk_;  // null if there is none
  std::unique_ptr<KinFolders> kin_;  // null until the first miss
};

}  // namespace caravan
