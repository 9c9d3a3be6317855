#include "coordinator/config/cluster_config.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>

namespace caravan::config {

bool NodeConfig::Admits(const std::string& node) const {
  if (!IsPool()) return node == name;
  // A member's name comes from a peer, and reaches logs and tables.
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_'; };
  constexpr size_t kLongestHostName = 253;
  return !node.empty() && node.size() <= kLongestHostName && std::ranges::all_of(node, is_plain) &&
         fnmatch(name.c_str(), node.c_str(), 0) == 0;
}

NodeConfig NodeConfig::Member(const std::string& node) const {
  NodeConfig member = *this;
  member.name = member.host = node;
  member.workers = workers.value_or(1);
  return member;
}

}  // namespace caravan::config
