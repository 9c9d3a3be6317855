// Keeps a worker's memory on the NUMA node whose cores read it. Nodes are numbered as the kernel numbers them.
//
// Placement only affects speed, so a caller should log a failure and go on: containers often forbid these calls.
#pragma once

#include <cstddef>
#include <span>

#include "base/status.h"

namespace caravan {

// Takes the pages that the calling thread touches first from `node` while it has any, and so for the threads that it
// starts afterwards. That includes the page cache that they fill. Call it before starting threads or reading weights.
Status PreferNumaNode(int node);

// Moves to `node` the pages that hold `bytes`, such as those of a mapped file that was in the page cache elsewhere.
// They must have been populated. Pages that another process maps too, or that `node` has no room for, stay where they
// are. Thread-safe, and quick for pages that are there already.
Status MoveToNumaNode(std::span<const std::byte> bytes, int node);

}  // namespace caravan
