// The process's environment.
#pragma once

#include <string>

namespace caravan {

// `fallback` if it is unset or empty.
std::string Variable(const char* name, const std::string& fallback = "");

// With $HOME for a first part that is "~". A shell does that only without quotes, and not after `--flag=`.
std::string ExpandHome(const std::string& path);

}  // namespace caravan
