#include "base/system/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/status.h"

namespace caravan {
namespace {

std::vector<hwloc_obj_t> ObjectsAt(hwloc_topology_t topology, int depth) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_obj_by_depth(topology, depth, object)) != nullptr;)
    objects.push_back(object);
  return objects;
}

// Measures distance as the number of CPUs in the smallest part of the machine that contains both the core and the node.
// hwloc gives a node of CXL or high-bandwidth memory the CPUs of the part that it is attached to, so a tie goes to the
// lower node number, which is the ordinary memory.
std::pair<int, unsigned> Distance(hwloc_obj_t core, hwloc_obj_t node) {
  hwloc_obj_t around = core;
  while (around->parent != nullptr && hwloc_bitmap_isincluded(node->cpuset, around->cpuset) == 0)
    around = around->parent;
  return {hwloc_bitmap_weight(around->cpuset), node->os_index};
}

}  // namespace

Topology ReadTopology(std::span<const int> cpus, const std::string& description) {
  hwloc_topology_t machine = nullptr;
  CARAVAN_CHECK(hwloc_topology_init(&machine) == 0);
  const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(machine, hwloc_topology_destroy);
  CARAVAN_CHECK(description.empty() || hwloc_topology_set_synthetic(machine, description.c_str()) == 0);
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  CARAVAN_CHECK(hwloc_topology_load(machine) == 0);

  Topology topology;
  std::vector<hwloc_obj_t> nodes = ObjectsAt(machine, HWLOC_TYPE_DEPTH_NUMANODE);
  for (hwloc_obj_t node : nodes) topology.memory_bytes += static_cast<int64_t>(node->attr->numanode.local_memory);
  std::erase_if(nodes, [](hwloc_obj_t node) {
    return node->attr->numanode.local_memory == 0 || hwloc_bitmap_iszero(node->cpuset) != 0;
  });

  for (hwloc_obj_t core : ObjectsAt(machine, hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE))) {
    std::vector<int> allowed;
    std::ranges::copy_if(cpus, std::back_inserter(allowed),
                         [&](int cpu) { return hwloc_bitmap_isset(core->cpuset, cpu) != 0; });
    if (allowed.empty()) continue;
    topology.cores.push_back(allowed);
    if (nodes.empty()) continue;
    hwloc_obj_t nearest = std::ranges::min(nodes, {}, [&](hwloc_obj_t node) { return Distance(core, node); });
    const auto index = static_cast<int>(nearest->os_index);
    auto home = std::ranges::find(topology.numa_nodes, index, &NumaNode::index);
    if (home == topology.numa_nodes.end())
      home = topology.numa_nodes.insert(home, {index, static_cast<int64_t>(nearest->attr->numanode.local_memory)});
    home->cpus.insert(home->cpus.end(), allowed.begin(), allowed.end());
  }
  for (NumaNode& node : topology.numa_nodes) std::ranges::sort(node.cpus);
  return topology;
}

}  // namespace caravan
