// A machine's description of its hardware, so that a remote node can be planned like a local one.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files/file_header.h"
#include "base/status.h"
#include "base/system/machine.h"
#include "coordinator/config/cluster_config.h"
#include "kernels/cuda/device.h"

namespace caravan::cli {

struct MachineReport {
  // Describes this machine. With `gpus`, it opens each GPU for a moment.
  static MachineReport Here(bool gpus);

  // Returns one line of JSON.
  std::string ToText() const;

  // Refuses a report from another version of Caravan, or one with impossible figures.
  static StatusOr<MachineReport> FromText(std::string_view text);

  // Whether the two draw on the same memory and cores.
  bool IsSameMachine(const MachineReport& other) const {
    return identity == other.identity && machine == other.machine;
  }

  std::string identity;  // its kernel's boot id and its host name
  Machine machine;
  StatusOr<std::vector<kernels::GpuInfo>> gpus = Invalid("its GPUs were not looked for");
  std::string home;     // the user's home folder
  std::string address;  // at which ssh reached it, if it did
};

// By the name of the node.
using MachineReports = std::map<std::string, MachineReport>;

// Runs `caravan probe` on all of `nodes` at once, over ssh. A failure names every node that failed. Meanwhile it calls
// `check`, whose failure ends the wait.
StatusOr<MachineReports> ProbeNodes(std::span<const config::NodeConfig> nodes, const std::function<Status()>& check);

// Works as ProbeNodes does, and returns the headers of the checkpoint files that the nodes have at their `model`, or
// else at `path`.
StatusOr<std::vector<FileHeader>> ProbeHeaders(std::span<const config::NodeConfig> nodes, const std::string& path,
                                               const std::function<Status()>& check);

// Returns the line of JSON that `caravan probe --headers` prints for ProbeHeaders.
std::string HeadersText(std::span<const FileHeader> headers);

}  // namespace caravan::cli
