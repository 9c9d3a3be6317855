// Keeps a worker's memory on the NUMA node whose cores read it. Nodes are numbered as the kernel numbers them.
//
// Placement only affects speed, so a caller should log a failure and go on: containers often forbid these calls.
#pragma once

#include <cstddef>
#include <span>

#include "base/status.h"

namespace caravan {

// Makes the calling thread, and the threads that it starts afterwards, allocate from `node` while that has free memory.
// This includes the page cache that they fill. Call it before starting threads or reading weights.
Status PreferNumaNode(int node);

// Migrates the pages that hold `bytes` to `node`, for example those of a mapped file that was already cached on another
// node. The pages must have been populated. A page stays where it is if another process also maps it or `node` is full.
// Thread-safe, and fast for pages that are already on `node`.
Status MoveToNumaNode(std::span<const std::byte> bytes, int node);

}  // namespace caravan
