// The process's environment.
#pragma once

#include <string>

namespace caravan {

// Returns the environment variable `name`, or `fallback` if it is unset or empty.
std::string Variable(const char* name, const std::string& fallback = "");

// Replaces a leading "~" with $HOME. A shell does not do so inside quotes or after `--flag=`.
std::string ExpandHome(const std::string& path);

}  // namespace caravan
