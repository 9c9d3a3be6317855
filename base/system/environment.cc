#include "base/system/environment.h"

#include <cstdlib>

namespace caravan {

std::string Variable(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

std::string ExpandHome(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? Variable("HOME", "~") + path.substr(1) : path;
}

}  // namespace caravan
